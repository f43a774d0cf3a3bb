#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/model/attention/projections.h"
#include "worker/trainer/model/layers/dropout.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Causal self-attention: Megatron's SelfAttention, or its MLASelfAttention. For each head,
//
//   scores = rope(query) rope(key)^T * softmax_scale_factor / sqrt(head_dim)
//   head   = dropout(softmax(mask(cap(scores)), sink)) value * sigmoid(gate)
//
// The mask is causal, within any window and document. The cap, the sink and the gate are optional.
// A row-parallel output projection (`linear_proj`) maps the heads back to hidden states. Each
// tensor-parallel rank computes heads / tp adjacent heads.
class Attention {
 public:
  // `rope` is empty for a model without RoPE.
  Attention(const params::ParameterStore& store, const ModelConfig& config, int layer,
            std::optional<kernels::RopeTable> rope, distributed::TensorParallelGroup group);

  // [local_tokens, hidden] -> [local_tokens, hidden]
  at::Tensor Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  at::Tensor WithRope(const at::Tensor& heads, const ForwardContext& context) const;
  // Maps the query, the key and the value to [samples, sequence, heads / tp, value_head_dim].
  at::Tensor Attend(const Tensors& qkv, const ForwardContext& context) const;

  std::string name_;
  std::variant<QkvProjection, MlaProjection> projection_;
  Linear output_;
  std::optional<kernels::RopeTable> rope_;
  int64_t first_head_;                 // The index of this rank's first head among all heads.
  kernels::AttentionOptions options_;  // Those that no micro-batch changes.
  params::Parameter sinks_;
  DropoutLayer dropout_;
};

}  // namespace ballast::model
