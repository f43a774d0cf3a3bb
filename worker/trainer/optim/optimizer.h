#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plan/config/optimizer.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/kernels/args/adamw.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/optim/offload.h"
#include "worker/trainer/optim/optimizer_state.h"
#include "worker/trainer/optim/orthogonalizer.h"
#include "worker/trainer/optim/state_view.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

// Mixed-precision AdamW, or Muon beside it, with an optional exponential moving average (EMA) of
// the weights. There is no fp16, and so no loss scaling. Only Muon communicates.
//
// This rank updates its shard of each `layout::Segment` under Megatron's DistributedOptimizer
// (ZeRO-1), and otherwise the whole segment.
class Optimizer {
 public:
  // The master weights start equal to the store's weights.
  Optimizer(const params::ParameterStore& store, const OptimizerConfig& config,
            distributed::Communicator& communicator);

  // A step is these calls, in this order. One that is skipped lacks the last.
  void BeginStep(double learning_rate);
  // Updates a bucket whose reduced gradient is about to be released. Nothing is clipped.
  void UpdateEarly(int bucket);
  // The sum over this rank's shards. Added over all ranks, it counts each parameter once.
  kernels::ExactSum SumSquaredGradients() const;
  // Clips the gradients that are kept, and updates their weights. `gradient_norm` is the whole
  // model's, and finite.
  void FinishStep(double gradient_norm);

  // The number of updates so far, on which Adam's bias correction depends.
  int64_t steps() const { return steps_; }
  void set_steps(int64_t steps) { steps_ = steps; }

  StateView View(const layout::Segment& segment, layout::Range range) const {
    return state_.View(segment, range);
  }

  // What this rank owns of the weights and the optimizer state of the expert in a slot.
  std::vector<at::Tensor> StateOfSlot(int layer, int slot) const;

 private:
  // The owned blocks that begin in one logical tensor.
  struct ParamShard {
    const layout::LocalTensor* tensor;
    kernels::AdamWTensors tensors;  // Its key depends on the logical name, without an expert's id.
  };
  struct BucketShards {
    std::vector<ParamShard> adamw;
    std::vector<ParamShard> muon;
    std::vector<at::Tensor> gradients;  // Each segment's shard.
  };
  using Rule = std::vector<ParamShard> BucketShards::*;

  void AddShards(const layout::PlacedTensor& placed);
  void Update(std::span<const int> buckets);
  // Has `update` see those buckets' shards, with their state on the device. `drop` takes from each
  // shard the state that the update does not use, so that it is not streamed.
  void UpdateShards(std::span<const int> buckets, Rule rule, const OffloadStream::Update& update,
                    void (*drop)(kernels::AdamWTensors&) = nullptr);

  const params::ParameterStore& store_;
  OptimizerConfig config_;
  OptimizerState state_;
  std::optional<OffloadStream> offload_;
  std::optional<Orthogonalizer> orthogonalizer_;
  std::vector<BucketShards> buckets_;
  std::vector<int> kept_buckets_;  // Those whose gradients last until the end of the step.
  int64_t steps_ = 0;

  // The step that is under way.
  kernels::AdamWStep step_;
  at::Tensor released_squares_;  // It is undefined until a gradient has been released.
  size_t released_buckets_ = 0;
};

}  // namespace ballast::optim
