#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/gather_order.h"

namespace ballast::distributed {

struct GatherOptions {
  bool overlap = false;      // Gather bucket by bucket during the forward pass.
  bool learn_order = false;  // Prefetch in the order in which the first pass used the buckets.
};

struct GatherStats {
  double wait_seconds = 0;
  int out_of_order = 0;  // Gathers that started on demand and were not their chain's first.
};

// After a sharded update, brings each bucket's other shards in before the bucket is read.
// All ranks of a stage must use their buckets in the same order.
class WeightGatherer {
 public:
  WeightGatherer(const layout::StateLayout& layout, at::Tensor weights, Communicator& communicator,
                 GatherOptions options);

  // The shards have changed, so every bucket must be gathered again.
  void Invalidate();

  // Before any `Use`. Without overlap it gathers all. With it, it starts on a tied embedding,
  // which the first stage needs long before the last would ask for it.
  void BeginPasses();

  // Returns once the bucket is whole.
  void Use(int bucket);

  // Returns once all buckets are whole. The first call after a forward pass fixes a learnt order.
  void Finish();

  double waited_seconds() const { return stats_.wait_seconds; }
  GatherStats TakeStats() { return std::exchange(stats_, {}); }

 private:
  enum class State { kStale, kInFlight, kGathered };

  void Start(int bucket);
  void Wait(int bucket);
  void GatherAll();
  void AdoptOrderOfUse();

  const layout::StateLayout& layout_;
  at::Tensor weights_;
  Communicator& communicator_;
  bool overlap_;
  bool learning_;
  GatherOrder order_;
  std::vector<int> used_;  // While learning: buckets by first use.
  std::vector<State> states_;
  std::vector<Work> gathers_;
  GatherStats stats_;
};

}  // namespace ballast::distributed
