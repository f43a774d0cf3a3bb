#pragma once

#include <optional>
#include <variant>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/model/attention/attention.h"
#include "worker/trainer/model/layers/dropout.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/mlp.h"
#include "worker/trainer/model/layers/norm.h"
#include "worker/trainer/model/moe/moe_layer.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's TransformerLayer, in which the norm comes before each block:
//
//   h = x + dropout(attention(norm(x)))
//   y = h + dropout(mlp(norm(h)))
//
// With `branch_norms`, another follows each block. The MLP is dense or an MoE layer. x, h and y are
// [local_tokens, hidden].
class TransformerLayer {
 public:
  TransformerLayer(const params::ParameterStore& store, const ModelConfig& config, int index,
                   const std::optional<kernels::RopeTable>& rope,
                   const distributed::ProcessGroup& expert_group,
                   distributed::TensorParallelGroup tensor_group);

  at::Tensor Forward(const at::Tensor& input, const ForwardContext& context) const;

  MoeLayer& moe() { return std::get<MoeLayer>(mlp_); }

 private:
  at::Tensor FeedForward(const at::Tensor& hidden, const ForwardContext& context) const;

  int index_;
  Norm attention_norm_;
  Attention attention_;
  std::optional<Norm> attention_output_norm_;
  DropoutLayer attention_dropout_;
  Norm mlp_norm_;
  std::variant<Mlp, MoeLayer> mlp_;
  std::optional<Norm> mlp_output_norm_;
  DropoutLayer mlp_dropout_;
};

}  // namespace ballast::model
