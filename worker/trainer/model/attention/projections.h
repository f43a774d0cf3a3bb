#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/model/layers/norm.h"
#include "worker/trainer/params/parameters.h"

// The projections from hidden states, [local_tokens, hidden], to this rank's attention heads. Each
// `Forward` returns the query, the key and the value, in that order, contiguous and before RoPE.
namespace ballast::model {

// The fused, column-parallel `linear_qkv` of Megatron's SelfAttention, with its optional
// `q_layernorm` and `k_layernorm`. In grouped-query attention, adjacent query heads share a key
// head and a value head.
//
//   query       [samples, sequence, heads / tp, head_dim]
//   key, value  [samples, sequence, key_value_heads / tp, head_dim]
class QkvProjection {
 public:
  QkvProjection(const params::ParameterStore& store, const std::string& name,
                const ModelConfig& config, distributed::TensorParallelGroup group);

  Tensors Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  at::Tensor QkNorm(const at::Tensor& heads, const Norm& norm) const;

  distributed::TensorParallelGroup group_;
  int64_t local_heads_;
  int64_t local_key_value_heads_;
  int64_t head_dim_;
  bool qk_norm_across_heads_;
  bool has_gate_;  // The output gate's logits are a fourth result, shaped as the queries.
  Linear qkv_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
};

// The projections of multi-head latent attention (DeepSeek-V2), which Megatron calls
// MLASelfAttention. With rope_dim = head_dim - qk_nope_head_dim, and optional norms:
//
//   query            = query_up(norm(query_down(x))), or query_up(x) if q_lora_rank is 0
//   latent, key_rope = key_value_down(x)
//   key_nope, value  = key_value_up(norm(latent))
//   key              = concat(key_nope, key_rope), where all heads share key_rope
//
//   query, key  [samples, sequence, heads / tp, head_dim]
//   value       [samples, sequence, heads / tp, v_head_dim]
class MlaProjection {
 public:
  MlaProjection(const params::ParameterStore& store, const std::string& name,
                const ModelConfig& config, distributed::TensorParallelGroup group);

  Tensors Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  distributed::TensorParallelGroup group_;
  int64_t local_heads_;
  layout::LatentAttention sizes_;
  std::optional<Linear> query_down_;
  std::optional<Norm> query_norm_;
  Linear query_up_;
  Linear key_value_down_;
  std::optional<Norm> key_value_norm_;
  Linear key_value_up_;
};

}  // namespace ballast::model
