#include "server/scheduler/job_queue.h"

#include <utility>

namespace ballast::server {

void JobQueue::Put(Entry entry) {
  const QueuePosition position = entry.position;
  entries_.insert_or_assign(position, std::move(entry));
  for (SearchCursor* search : {&head_, &head_for_cpu_workers_}) {
    if (!search->from || position < *search->from) search->from = position;
  }
}

const JobQueue::Entry* JobQueue::Head(const ClusterCapacity& total, int64_t pool_version) {
  return First(head_, pool_version, [&total](const ResourceRequest& request) {
    const ResourceRequest chosen = ChooseDevice(request, total);
    return total.For(chosen).CanFit(chosen);
  });
}

const JobQueue::Entry* JobQueue::HeadForCpuWorkers(const ClusterCapacity& total,
                                                   int64_t pool_version) {
  return First(head_for_cpu_workers_, pool_version, [&total](const ResourceRequest& request) {
    return ChooseDevice(request, total).device == Device::kCpu && total.cpu_workers.CanFit(request);
  });
}

const JobQueue::Entry* JobQueue::First(SearchCursor& search, int64_t pool_version,
                                       absl::FunctionRef<bool(const ResourceRequest&)> fits) {
  auto next = entries_.begin();
  if (std::exchange(search.pool_version, pool_version) == pool_version) {
    next = search.from ? entries_.lower_bound(*search.from) : entries_.end();
  }
  for (; next != entries_.end(); ++next) {
    if (!fits(next->second.request)) continue;
    search.from = next->first;
    return &next->second;
  }
  search.from.reset();
  return nullptr;
}

}  // namespace ballast::server
