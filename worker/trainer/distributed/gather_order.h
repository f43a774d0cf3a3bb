#pragma once

#include <optional>
#include <span>
#include <vector>

#include "layout/state_layout.h"

namespace ballast::distributed {

// Chains of buckets. Using a bucket prefetches the next one in its chain.
class GatherOrder {
 public:
  // Megatron's: one chain for each buffer, in order of definition.
  static GatherOrder ByDefinition(std::span<const layout::Bucket> buckets);

  // One chain through dense and expert buckets alike. Those that `used` lacks come last.
  static GatherOrder ByUse(std::span<const int> used, int buckets);

  bool StartsAChain(int bucket) const { return first_[bucket]; }
  std::optional<int> After(int bucket) const { return next_[bucket]; }

 private:
  explicit GatherOrder(size_t buckets) : first_(buckets, true), next_(buckets) {}
  void Link(int from, int to);

  std::vector<bool> first_;
  std::vector<std::optional<int>> next_;
};

}  // namespace ballast::distributed
