#pragma once

#include <optional>
#include <span>
#include <vector>

#include "layout/state_layout.h"

namespace ballast::distributed {

// The order in which weight all-gathers are prefetched. The buckets form chains, and using a bucket
// starts the all-gather of the next one in its chain.
class GatherOrder {
 public:
  // Megatron's order: one chain for each replica group, in which the buckets follow the order in
  // which the model defines its parameters.
  static GatherOrder DefinitionOrder(std::span<const layout::Bucket> buckets);

  // One chain through dense and expert buckets alike, in the order `used`. Any others come last.
  static GatherOrder UseOrder(std::span<const int> used, int buckets);

  bool IsFirstInChain(int bucket) const { return first_[bucket]; }
  std::optional<int> Next(int bucket) const { return next_[bucket]; }

 private:
  explicit GatherOrder(size_t buckets) : first_(buckets, true), next_(buckets) {}
  void Link(int from, int to);

  std::vector<bool> first_;
  std::vector<std::optional<int>> next_;
};

}  // namespace ballast::distributed
