#pragma once

#include <list>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/page/job_view.h"

namespace ballast::server {
class Coordinator;
}  // namespace ballast::server

namespace ballast::server::page {

// An LRU cache of what is slow to compute for a job's page: its history and diagnostics.
// Thread-safe.
class JobCache {
 public:
  explicit JobCache(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Reads a bounded number of new events, so a long job takes several calls to catch up. The
  // coordinator's lock is released between one short read and the next.
  absl::StatusOr<JobView> View(const std::string& job_id);

 private:
  struct Entry;

  std::shared_ptr<Entry> FindOrInsert(const std::string& job_id);

  Coordinator& coordinator_;
  absl::Mutex mutex_;
  // The most recently used entry is first. Guarded by `mutex_`.
  std::list<std::shared_ptr<Entry>> entries_;
};

}  // namespace ballast::server::page
