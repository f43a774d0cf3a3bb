#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/kernels/exact_sum.h"
#include "worker/trainer/model/parameters.h"

namespace ballast::optim {

struct OptimizerConfig {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  double clip_norm = 1;  // 0 does not clip.
  // With bf16 weights: hold 16 more bits of each instead of a separate fp32 master.
  bool residual_masters = false;
};

// AdamW over the part of each segment that this rank owns. It talks to no other rank.
class Optimizer {
 public:
  // The masters start equal to the store's weights.
  Optimizer(const model::ParameterStore& store, const OptimizerConfig& config);

  // Over this rank's shards. All ranks' sums together count each logical element once.
  kernels::ExactSum SumSquaredGradients() const;

  // `gradient_norm` is that of the whole model, and finite.
  void Step(double learning_rate, double gradient_norm);

  int64_t steps() const { return steps_; }

  // The weights, gradients and state of `range`, which lies in the segment's owned part.
  kernels::AdamWTensors View(const layout::Segment& segment, layout::Range range) const;

  // Everything of a segment's owned part that lasts from one step to the next.
  std::vector<at::Tensor> LastingArrays(const layout::Segment& segment) const;

 private:
  struct Part {
    kernels::AdamWTensors tensors;
    bool decays;
  };

  const model::ParameterStore& store_;
  OptimizerConfig config_;
  at::Tensor masters_;
  at::Tensor residuals_;
  at::Tensor first_moments_;
  at::Tensor second_moments_;
  std::vector<Part> parts_;  // Made once, so that a step allocates nothing.
  int64_t steps_ = 0;
};

}  // namespace ballast::optim
