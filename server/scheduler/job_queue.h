#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/scheduler/scheduler.h"

namespace ballast::server {

// The jobs that wait, in their order. Not thread-safe.
class JobQueue {
 public:
  struct Entry {
    QueuePlace place;
    std::string job_id;
    Demand demand;
  };

  // Replaces the entry at that place, if there is one.
  void Put(Entry entry);
  void Remove(const QueuePlace& place) { entries_.erase(place); }
  int64_t size() const { return std::ssize(entries_); }

  // The first job that would fit if nothing else ran, or null. It holds up those behind it, so
  // that small jobs cannot starve it; those before it are passed over. `roster` must change
  // whenever `idle` does: until then, they are not looked at again.
  const Entry* Head(const Rooms& idle, int64_t roster);

  // The first CPU job that would fit on the CPU workers alone, or null. There it cannot delay a
  // head that waits for GPUs.
  const Entry* HeadForCpuWorkers(const Rooms& idle, int64_t roster);

 private:
  struct Search {
    int64_t roster = 0;
    std::optional<QueuePlace> from;  // No job before it fits; unset if none does at all.
  };

  const Entry* First(Search& search, int64_t roster, absl::FunctionRef<bool(const Demand&)> fits);

  std::map<QueuePlace, Entry> entries_;
  Search head_;
  Search head_for_cpu_workers_;
};

}  // namespace ballast::server
