#include "server/job_queue.h"

#include <utility>

namespace ballast::server {

void JobQueue::Put(Entry entry) {
  const QueuePlace place = entry.place;
  entries_.insert_or_assign(place, std::move(entry));
  if (!search_from_ || place < *search_from_) search_from_ = place;
}

const JobQueue::Entry* JobQueue::Head(const Room& idle, int64_t roster) {
  auto next = entries_.begin();
  if (std::exchange(roster_, roster) == roster) {
    next = search_from_ ? entries_.lower_bound(*search_from_) : entries_.end();
  }
  for (; next != entries_.end(); ++next) {
    if (!idle.Holds(next->second.demand)) continue;
    search_from_ = next->first;
    return &next->second;
  }
  search_from_.reset();
  return nullptr;
}

}  // namespace ballast::server
