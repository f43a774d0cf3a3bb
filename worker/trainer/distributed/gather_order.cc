#include "worker/trainer/distributed/gather_order.h"

#include <utility>

namespace ballast::distributed {

GatherOrder GatherOrder::DefinitionOrder(std::span<const layout::Bucket> buckets) {
  GatherOrder order(buckets.size());
  for (int i = 1; std::cmp_less(i, buckets.size()); ++i) {
    if (buckets[i - 1].replica_group == buckets[i].replica_group) order.Link(i - 1, i);
  }
  return order;
}

GatherOrder GatherOrder::UseOrder(std::span<const int> used, int buckets) {
  std::vector<int> chain(used.begin(), used.end());
  std::vector<bool> listed(buckets);
  for (const int bucket : used) listed[bucket] = true;
  for (int bucket = 0; bucket < buckets; ++bucket) {
    if (!listed[bucket]) chain.push_back(bucket);
  }
  GatherOrder order(buckets);
  for (size_t i = 1; i < chain.size(); ++i) order.Link(chain[i - 1], chain[i]);
  return order;
}

void GatherOrder::Link(int from, int to) {
  next_[from] = to;
  first_[to] = false;
}

}  // namespace ballast::distributed
