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

// Keeps what is slow to work out, for the few jobs that were looked at last. Thread-safe.
class JobCache {
 public:
  explicit JobCache(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Reads a bounded number of new events, so a long job takes several calls to catch up. The
  // coordinator is free between one short read and the next.
  absl::StatusOr<JobView> View(const std::string& job_id);

 private:
  struct Entry;

  std::shared_ptr<Entry> Use(const std::string& job_id);

  Coordinator& coordinator_;
  absl::Mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // Last used first. Guarded by `mutex_`.
};

}  // namespace ballast::server::page
