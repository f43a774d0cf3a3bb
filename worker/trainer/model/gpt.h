#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "layout/pipeline.h"
#include "layout/range.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/model/attention/attention.h"
#include "worker/trainer/model/layers/dropout.h"
#include "worker/trainer/model/layers/embedding.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/mlp.h"
#include "worker/trainer/model/layers/norm.h"
#include "worker/trainer/model/moe/moe_layer.h"
#include "worker/trainer/model/moe/token_dispatcher.h"
#include "worker/trainer/model/output_head.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's TransformerLayer, in which the norm comes before each block:
//
//   h = x + dropout(attention(norm(x)))
//   y = h + dropout(mlp(norm(h)))
//
// The MLP is dense or an MoE layer. x, h and y are [local_tokens, hidden].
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

  Norm attention_norm_;
  Attention attention_;
  DropoutLayer attention_dropout_;
  Norm mlp_norm_;
  std::variant<Mlp, MoeLayer> mlp_;
  DropoutLayer mlp_dropout_;
};

// Megatron's GPTModel: the embedding, the transformer layers, the final norm and the output layer.
// It holds the model chunks of one pipeline stage, of which a virtual pipeline has several.
class Gpt {
 public:
  Gpt(const params::ParameterStore& store, const ModelConfig& config,
      const distributed::ProcessGroup& expert_group,
      distributed::TensorParallelGroup tensor_group = {});

  // Returns hidden states, [local_tokens, hidden]. The model's first chunk takes token ids,
  // [samples, sequence], and each other chunk takes the output of the one before. The last chunk
  // applies the final norm, and the caller passes its output to `head()`.
  at::Tensor Forward(const layout::ModelChunk& chunk, const at::Tensor& input,
                     const ForwardContext& context) const;

  // Only the last pipeline stage has a head.
  const OutputHead& head() const { return *head_; }
  // `layer` must be an MoE layer of this stage.
  TokenDispatcher& dispatcher(int layer) { return layers_.at(layer).moe().dispatcher(); }

 private:
  at::Tensor RunLayers(layout::Range layers, at::Tensor hidden,
                       const ForwardContext& context) const;

  std::optional<Embedding> embedding_;
  std::map<int64_t, TransformerLayer> layers_;
  std::optional<Norm> final_norm_;
  std::optional<OutputHead> head_;
  std::vector<layout::Range> recomputed_groups_;
};

}  // namespace ballast::model
