#pragma once

#include <deque>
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
        const std::optional<kernels::RotaryTable>& rotary, const parallel::Group& expert_group);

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

class Gpt {
 public:
  Gpt(const ParameterStore& store, const ModelConfig& config, const parallel::Group& expert_group);

  // From [samples, sequence] tokens to the hidden states that the head takes.
  at::Tensor Forward(const at::Tensor& tokens, const Pass& pass) const;

  const OutputHead& head() const { return head_; }
  parallel::Dispatcher& dispatcher(int layer) { return layers_[layer].mixture().dispatcher(); }

 private:
  at::Tensor RunLayers(layout::Range layers, at::Tensor hidden, const Pass& pass) const;

  Embedding embedding_;
  std::deque<Layer> layers_;
  Norm final_norm_;
  OutputHead head_;
  std::vector<layout::Range> recomputed_groups_;
};

}  // namespace ballast::model
