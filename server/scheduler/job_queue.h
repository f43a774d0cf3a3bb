#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/scheduler/scheduler.h"

namespace ballast::server {

// The queued jobs, ordered by `QueuePosition`. Not thread-safe.
class JobQueue {
 public:
  struct Entry {
    QueuePosition position;
    std::string job_id;
    ResourceRequest request;
  };

  // Adds the entry, or replaces the one at the same position.
  void Put(Entry entry);
  void Remove(const QueuePosition& position) { entries_.erase(position); }
  int64_t size() const { return std::ssize(entries_); }

  // Returns the first job that would fit if nothing else ran, or null. That job blocks those behind
  // it, so that small jobs cannot starve it. Jobs ahead of it are skipped, and are not examined
  // again until `pool_version` changes, which it must whenever `total` does.
  const Entry* Head(const ClusterCapacity& total, int64_t pool_version);

  // Returns the first CPU job that would fit on the CPU workers alone, or null. It can be
  // backfilled there, since it cannot delay a head that waits for GPUs.
  const Entry* HeadForCpuWorkers(const ClusterCapacity& total, int64_t pool_version);

 private:
  // Where the last search for a head stopped, so that the next one can resume there.
  struct SearchCursor {
    int64_t pool_version = 0;
    // No job before this position fits. It is unset if no job fits at all.
    std::optional<QueuePosition> from;
  };

  const Entry* First(SearchCursor& search, int64_t pool_version,
                     absl::FunctionRef<bool(const ResourceRequest&)> fits);

  std::map<QueuePosition, Entry> entries_;
  SearchCursor head_;
  SearchCursor head_for_cpu_workers_;
};

}  // namespace ballast::server
