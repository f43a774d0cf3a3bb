#include "worker/trainer/model/gpt.h"

#include <utility>

#include "worker/trainer/model/recompute.h"
#include "worker/trainer/timeline.h"

namespace ballast::model {
namespace {

using layout::LayerName;

std::variant<Mlp, Mixture> MakeFeedForward(const ParameterStore& store, const ModelConfig& config,
                                           int layer, const parallel::Group& expert_group,
                                           parallel::TensorGroup tensor_group) {
  if (config.shape.HasExperts(layer))
    return Mixture(store, config, layer, expert_group, tensor_group);
  return Mlp(store, LayerName(layer) + ".mlp", config, layer, tensor_group);
}

}  // namespace

Layer::Layer(const ParameterStore& store, const ModelConfig& config, int index,
             const std::optional<kernels::RotaryTable>& rotary, const parallel::Group& expert_group,
             parallel::TensorGroup tensor_group)
    : attention_norm_(store, LayerName(index) + ".attention_norm", config),
      attention_(store, LayerName(index) + ".attention", config, rotary, tensor_group),
      attention_dropout_(config, LayerName(index) + ".attention.output", config.hidden_dropout),
      mlp_norm_(store, LayerName(index) + ".mlp_norm", config),
      mlp_(MakeFeedForward(store, config, index, expert_group, tensor_group)),
      mlp_dropout_(config, LayerName(index) + ".mlp", config.hidden_dropout) {}

at::Tensor Layer::Forward(const at::Tensor& input, const Pass& pass) const {
  const at::Tensor hidden = attention_dropout_.AddToResidual(
      attention_.Forward(attention_norm_.Forward(input), pass), input, pass);
  return mlp_dropout_.AddToResidual(FeedForward(mlp_norm_.Forward(hidden), pass), hidden, pass);
}

at::Tensor Layer::FeedForward(const at::Tensor& hidden, const Pass& pass) const {
  if (const Mlp* dense = std::get_if<Mlp>(&mlp_)) return dense->Forward(hidden);
  return std::get<Mixture>(mlp_).Forward(hidden, pass);
}

Gpt::Gpt(const ParameterStore& store, const ModelConfig& config,
         const parallel::Group& expert_group, parallel::TensorGroup tensor_group)
    : recomputed_groups_(config.recomputed_groups) {
  std::optional<kernels::RotaryTable> rotary;
  if (config.shape.rotary) {
    kernels::RotarySpec spec = config.rotary;
    if (spec.channels == 0) spec.channels = config.shape.head_size;
    rotary = kernels::MakeRotaryTable(config.sequence, spec, store.device());
  }
  for (const layout::Chunk& chunk : store.layout().chunks) {
    if (chunk.is_first) embedding_.emplace(store, config, tensor_group);
    for (auto index = static_cast<int>(chunk.layers.begin); index < chunk.layers.end; ++index) {
      layers_.try_emplace(index, store, config, index, rotary, expert_group, tensor_group);
    }
    if (!chunk.is_last) continue;
    final_norm_.emplace(store, "final_norm", config);
    head_.emplace(store, config, tensor_group);
  }
}

at::Tensor Gpt::Forward(const layout::Chunk& chunk, const at::Tensor& input,
                        const Pass& pass) const {
  at::Tensor hidden = chunk.is_first ? embedding_->Forward(input, pass) : input;
  int64_t done = chunk.layers.begin;
  for (const layout::Range group : recomputed_groups_) {
    if (!chunk.layers.Contains(group.begin)) continue;
    const auto run_group = [this, group](const at::Tensor& start, const Pass& own) {
      return RunLayers(group, start, own);
    };
    hidden = Recomputed(run_group, RunLayers({done, group.begin}, hidden, pass), pass);
    done = group.end;
  }
  hidden = RunLayers({done, chunk.layers.end}, std::move(hidden), pass);
  return chunk.is_last ? final_norm_->Forward(hidden) : hidden;
}

at::Tensor Gpt::RunLayers(layout::Range layers, at::Tensor hidden, const Pass& pass) const {
  for (int64_t index = layers.begin; index < layers.end; ++index) {
    const timeline::Span span("layer", {"index", index});
    hidden = layers_.at(index).Forward(hidden, pass);
  }
  return hidden;
}

}  // namespace ballast::model
