#pragma once

#include <map>
#include <optional>
#include <variant>

#include "worker/trainer/model/attention/attention.h"
#include "worker/trainer/model/layers/basic_layers.h"
#include "worker/trainer/model/layers/mlp.h"
#include "worker/trainer/model/moe/moe_layer.h"
#include "worker/trainer/model/output_head.h"

namespace ballast::model {

// One pre-norm transformer layer.
class Layer {
 public:
  Layer(const params::ParameterStore& store, const ModelConfig& config, int index,
        const std::optional<kernels::RopeTable>& rotary,
        const distributed::ProcessGroup& expert_group,
        distributed::TensorParallelGroup tensor_group);

  at::Tensor Forward(const at::Tensor& input, const ForwardContext& context) const;

  MoeLayer& moe() { return std::get<MoeLayer>(mlp_); }

 private:
  at::Tensor FeedForward(const at::Tensor& hidden, const ForwardContext& context) const;

  Norm attention_norm_;
  Attention attention_;
  DropoutSite attention_dropout_;
  Norm mlp_norm_;
  std::variant<Mlp, MoeLayer> mlp_;
  DropoutSite mlp_dropout_;
};

// The chunks of the model that one rank holds.
class Gpt {
 public:
  Gpt(const params::ParameterStore& store, const ModelConfig& config,
      const distributed::ProcessGroup& expert_group,
      distributed::TensorParallelGroup tensor_group = {});

  // The first chunk takes [samples, sequence] tokens, and the others the hidden states of the chunk
  // before. The last one's go to the head.
  at::Tensor Forward(const layout::ModelChunk& chunk, const at::Tensor& input,
                     const ForwardContext& context) const;

  const OutputHead& head() const { return *head_; }
  distributed::TokenDispatcher& dispatcher(int layer) {
    return layers_.at(layer).moe().dispatcher();
  }

 private:
  at::Tensor RunLayers(layout::Range layers, at::Tensor hidden,
                       const ForwardContext& context) const;

  std::optional<Embedding> embedding_;
  std::map<int64_t, Layer> layers_;
  std::optional<Norm> final_norm_;
  std::optional<OutputHead> head_;
  std::vector<layout::Range> recomputed_groups_;
};

}  // namespace ballast::model
