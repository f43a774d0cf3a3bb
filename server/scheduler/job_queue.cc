#include "server/scheduler/job_queue.h"

#include <utility>

namespace ballast::server {

void JobQueue::Put(Entry entry) {
  const QueuePlace place = entry.place;
  entries_.insert_or_assign(place, std::move(entry));
  for (Search* search : {&head_, &head_for_cpu_workers_}) {
    if (!search->from || place < *search->from) search->from = place;
  }
}

const JobQueue::Entry* JobQueue::Head(const Rooms& idle, int64_t roster) {
  return First(head_, roster, [&idle](const Demand& demand) {
    return idle.For(Settle(demand, idle)).Holds(demand);
  });
}

const JobQueue::Entry* JobQueue::HeadForCpuWorkers(const Rooms& idle, int64_t roster) {
  return First(head_for_cpu_workers_, roster, [&idle](const Demand& demand) {
    return Settle(demand, idle).device == Device::kCpu && idle.cpu_workers.Holds(demand);
  });
}

const JobQueue::Entry* JobQueue::First(Search& search, int64_t roster,
                                       absl::FunctionRef<bool(const Demand&)> fits) {
  auto next = entries_.begin();
  if (std::exchange(search.roster, roster) == roster) {
    next = search.from ? entries_.lower_bound(*search.from) : entries_.end();
  }
  for (; next != entries_.end(); ++next) {
    if (!fits(next->second.demand)) continue;
    search.from = next->first;
    return &next->second;
  }
  search.from.reset();
  return nullptr;
}

}  // namespace ballast::server
