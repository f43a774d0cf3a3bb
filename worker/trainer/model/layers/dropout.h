#pragma once

#include <cstdint>
#include <string>

#include <ATen/core/Tensor.h>

#include "layout/random_key.h"
#include "plan/config/model.h"
#include "worker/trainer/kernels/random.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

// dropout(x) = x * mask / (1 - rate) in training, and x otherwise. The mask is a function of the
// seed, this layer's name and each element's position in the whole job. It is therefore the same in
// every parallel layout and in a recompute, with no need for Megatron's RNG state tracker.
class DropoutLayer {
 public:
  DropoutLayer(const ModelConfig& config, const std::string& name, double rate)
      : rate_(rate), key_(config.Key("dropout").With(name)) {}

  // The mask for a tensor whose first row is token `first_row` of the micro-batch.
  kernels::Dropout MaskOf(const ForwardContext& context, int64_t first_row) const {
    return {context.training ? rate_ : 0, key_, context.first_token() + first_row};
  }

  // residual + dropout(branch), as in Megatron's `bias_dropout_add`. All three tensors are
  // [local_tokens, hidden].
  at::Tensor AddToResidual(const at::Tensor& branch, const at::Tensor& residual,
                           const ForwardContext& context) const;

 private:
  double rate_;
  layout::RandomKey key_;
};

}  // namespace ballast::model
