#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

struct OptimizerConfig {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  double clip_norm = 1;  // 0 does not clip.
  // With bf16 weights: hold 16 more bits of each instead of a separate fp32 master.
  bool residual_masters = false;
  layout::StateFormat first_moment = layout::StateFormat::kFp32;
  layout::StateFormat second_moment = layout::StateFormat::kFp32;
  layout::RandomKey rounding_key;   // Of compact moments.
  std::optional<double> ema_decay;  // If set, a moving average of the masters is kept.
};

// AdamW over the part of each segment that this rank owns. It talks to no other rank.
class Optimizer {
 public:
  // The masters start equal to the store's weights.
  Optimizer(const params::ParameterStore& store, const OptimizerConfig& config);

  // Over this rank's shards. All ranks' sums together count each logical element once.
  kernels::ExactSum SumSquaredGradients() const;

  // `gradient_norm` is that of the whole model, and finite.
  void Step(double learning_rate, double gradient_norm);

  int64_t steps() const { return steps_; }
  void set_steps(int64_t steps) { steps_ = steps; }

  // The weights, gradients and state of `range`, which lies in the segment's owned part.
  // 8-bit moments are left out unless it starts on a block.
  kernels::AdamWTensors View(const layout::Segment& segment, layout::Range range) const;

  // Everything of a segment's owned part that lasts from one step to the next.
  std::vector<at::Tensor> LastingArrays(const layout::Segment& segment) const;
  // Their size for one of a layer's experts.
  int64_t LastingBytesOfExpert(int layer) const;

 private:
  // Blocks that begin in one logical tensor.
  struct Part {
    kernels::AdamWTensors tensors;
    const layout::LocalTensor* local;
    layout::RandomKey key;  // Of the logical name, without an expert's id.
    int64_t first_index;
  };

  void AddParts(const layout::PlacedTensor& placed);

  const params::ParameterStore& store_;
  OptimizerConfig config_;
  at::Tensor masters_;
  at::Tensor residuals_;
  kernels::StateTensor first_moments_;
  kernels::StateTensor second_moments_;
  at::Tensor averages_;
  std::vector<Part> parts_;  // Made once, so that a step allocates nothing.
  std::vector<at::Tensor> gradient_shards_;
  int64_t steps_ = 0;
};

}  // namespace ballast::optim
