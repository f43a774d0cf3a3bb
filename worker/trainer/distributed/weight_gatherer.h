#pragma once

#include <vector>

#include "layout/state_layout.h"
#include "plan/config/engine.h"
#include "worker/trainer/base/flat_buffer.h"
#include "worker/trainer/distributed/bucket_gathers.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/gather_order.h"

namespace ballast::distributed {

// The parameter all-gather of Megatron's distributed optimizer. After each rank has updated its
// shard of the weights, this all-gathers each bucket before the bucket is read.
// It leaves transient buckets to `ShardedWeights`. All ranks of a stage must use their buckets in
// the same order.
class WeightGatherer {
 public:
  WeightGatherer(const base::FlatBuffer& weights, BucketGathers& gathers, GatherOptions options);

  // Marks every sharded bucket as stale. Call it after the weights' shards have changed.
  void Invalidate();

  // Call this before a step's or an evaluation's first `WaitForBucket`. Without overlap it gathers
  // every bucket. With overlap it starts only a tied embedding's all-gather: the first stage needs
  // that weight long before the last stage, which takes part, would ask for it.
  void BeginForward();

  // Waits until the bucket has been gathered, and prefetches the next one in the `GatherOrder`.
  void WaitForBucket(int bucket);

  // Waits until every bucket has been gathered.
  void GatherAll();
  // The same. With `learn_order`, the first call after a forward pass also fixes the prefetch
  // order.
  void Finish();

 private:
  enum class State { kStale, kInFlight, kGathered };

  void Start(int bucket);
  void Wait(int bucket);
  void AdoptUseOrder();

  const layout::StateLayout& layout_;
  const base::FlatBuffer& weights_;
  BucketGathers& gathers_;
  bool overlap_;
  bool learning_;
  GatherOrder order_;
  std::vector<int> used_;  // While the order is being learnt, the buckets in order of first use.
  std::vector<State> states_;
  std::vector<Work> in_flight_;
};

}  // namespace ballast::distributed
