#pragma once

#include <map>
#include <optional>
#include <variant>

#include "worker/trainer/model/attention.h"
#include "worker/trainer/model/basic_layers.h"
#include "worker/trainer/model/mixture.h"
#include "worker/trainer/model/mlp.h"
#include "worker/trainer/model/output_head.h"

namespace ballast::model {

// One pre-norm transformer layer.
class Layer {
 public:
  Layer(const ParameterStore& store, const ModelConfig& config, int index,
        const std::optional<kernels::RotaryTable>& rotary, const parallel::Group& expert_group,
        parallel::TensorGroup tensor_group);

  at::Tensor Forward(const at::Tensor& input, const Pass& pass) const;

  Mixture& mixture() { return std::get<Mixture>(mlp_); }

 private:
  at::Tensor FeedForward(const at::Tensor& hidden, const Pass& pass) const;

  Norm attention_norm_;
  Attention attention_;
  DropoutSite attention_dropout_;
  Norm mlp_norm_;
  std::variant<Mlp, Mixture> mlp_;
  DropoutSite mlp_dropout_;
};

// The chunks of the model that one rank holds.
class Gpt {
 public:
  Gpt(const ParameterStore& store, const ModelConfig& config, const parallel::Group& expert_group,
      parallel::TensorGroup tensor_group = {});

  // The first chunk takes [samples, sequence] tokens, and the others the hidden states of the chunk
  // before. The last one's go to the head.
  at::Tensor Forward(const layout::Chunk& chunk, const at::Tensor& input, const Pass& pass) const;

  const OutputHead& head() const { return *head_; }
  parallel::Dispatcher& dispatcher(int layer) { return layers_.at(layer).mixture().dispatcher(); }

 private:
  at::Tensor RunLayers(layout::Range layers, at::Tensor hidden, const Pass& pass) const;

  std::optional<Embedding> embedding_;
  std::map<int64_t, Layer> layers_;
  std::optional<Norm> final_norm_;
  std::optional<OutputHead> head_;
  std::vector<layout::Range> recomputed_groups_;
};

}  // namespace ballast::model
