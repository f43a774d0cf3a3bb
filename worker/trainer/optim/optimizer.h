#pragma once

#include <cstdint>
#include <vector>

#include "plan/config/optimizer.h"
#include "worker/trainer/kernels/args/adamw.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/optim/state_view.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

// Mixed-precision AdamW, with an optional exponential moving average (EMA) of the weights. There is
// no fp16, and so no loss scaling. It does not communicate.
//
// A segment is a dense bucket or one expert. This rank updates its shard of each segment under
// Megatron's DistributedOptimizer (ZeRO-1), and otherwise the whole segment.
class Optimizer {
 public:
  // The master weights start equal to the store's weights.
  Optimizer(const params::ParameterStore& store, const OptimizerConfig& config);

  // The sum over this rank's shards. Added over all ranks, it counts each parameter once.
  kernels::ExactSum SumSquaredGradients() const;
  // Clips the gradients and updates the weights. `gradient_norm` is the whole model's, and finite.
  void Step(double learning_rate, double gradient_norm);

  // The number of updates so far, on which Adam's bias correction depends.
  int64_t steps() const { return steps_; }
  void set_steps(int64_t steps) { steps_ = steps; }

  // `range` lies in `segment.owned`. An 8-bit array is left out unless the range starts on a block
  // of `layout::kBlockElements`, since a block's elements share a base (layout/state_format.h).
  StateView View(const layout::Segment& segment, layout::Range range) const;

  // What this rank owns of the weights and the optimizer state of the expert in a slot.
  std::vector<at::Tensor> StateOfSlot(int layer, int slot) const;

 private:
  // The owned blocks that begin in one logical tensor.
  struct ParamShard {
    const layout::LocalTensor* tensor;
    layout::RandomKey rounding_key;  // It depends on the logical name, without an expert's id.
  };

  void AddShards(const layout::PlacedTensor& placed);

  const params::ParameterStore& store_;
  OptimizerConfig config_;
  // With bf16 weights one of these two is defined. fp32 weights are their own masters.
  at::Tensor masters_;
  at::Tensor residuals_;  // The 16 bits of each master that its bf16 weight lacks.
  std::vector<StateView::Array> arrays_;
  std::vector<ParamShard> shards_;
  std::vector<kernels::AdamWTensors> updated_;  // Those of each shard, for one multi-tensor kernel.
  std::vector<at::Tensor> gradient_shards_;
  int64_t steps_ = 0;
};

}  // namespace ballast::optim
