#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "server/scheduler.h"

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
  const Entry* Head(const Room& idle, int64_t roster);

 private:
  std::map<QueuePlace, Entry> entries_;
  int64_t roster_ = 0;
  std::optional<QueuePlace> search_from_;  // No job before it fits; unset if none does at all.
};

}  // namespace ballast::server
