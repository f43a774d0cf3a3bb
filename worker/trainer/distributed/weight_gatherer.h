#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "layout/state_layout.h"
#include "plan/config/engine.h"
#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/gather_order.h"

namespace ballast::distributed {

struct GatherStats {
  base::DeviceTimer waited;  // The time for which the caller waited for all-gathers.
  int out_of_order = 0;      // All-gathers that `GatherOrder` should have prefetched, but did not.
};

// The parameter all-gather of Megatron's distributed optimizer. After each rank has updated its
// shard of the weights, this all-gathers each bucket before the bucket is read.
// All ranks of a stage must use their buckets in the same order.
class WeightGatherer {
 public:
  WeightGatherer(const layout::StateLayout& layout, at::Tensor weights, Communicator& communicator,
                 GatherOptions options);

  // Marks every sharded bucket as stale. Call it after the weights' shards have changed.
  void Invalidate();

  // Call this before a step's or an evaluation's first `WaitForBucket`. Without overlap it gathers
  // every bucket. With overlap it starts only a tied embedding's all-gather: the first stage needs
  // that weight long before the last stage, which takes part, would ask for it.
  void BeginForward();

  // Waits until the bucket has been gathered, and prefetches the next one in the `GatherOrder`.
  void WaitForBucket(int bucket);

  // Waits until every bucket has been gathered. With `learn_order`, the first call after a forward
  // pass also fixes the prefetch order.
  void Finish();

  const base::DeviceTimer& waited() const { return stats_.waited; }
  GatherStats TakeStats() { return std::exchange(stats_, {}); }

 private:
  enum class State { kStale, kInFlight, kGathered };

  void Start(int bucket);
  void Wait(int bucket);
  void GatherAll();
  void AdoptUseOrder();

  const layout::StateLayout& layout_;
  at::Tensor weights_;
  Communicator& communicator_;
  bool overlap_;
  bool learning_;
  GatherOrder order_;
  std::vector<int> used_;  // While the order is being learnt, the buckets in order of first use.
  std::vector<State> states_;
  std::vector<Work> gathers_;
  GatherStats stats_;
};

}  // namespace ballast::distributed
