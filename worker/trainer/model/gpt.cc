#include "worker/trainer/model/gpt.h"

#include <utility>

#include "layout/tensors.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/model/recompute.h"

namespace ballast::model {
namespace {

using layout::LayerName;

std::variant<Mlp, MoeLayer> MakeFeedForward(const params::ParameterStore& store,
                                            const ModelConfig& config, int layer,
                                            const distributed::ProcessGroup& expert_group,
                                            distributed::TensorParallelGroup tensor_group) {
  if (config.shape.IsMoeLayer(layer))
    return MoeLayer(store, config, layer, expert_group, tensor_group);
  return Mlp(store, LayerName(layer) + ".mlp", config, layer, tensor_group);
}

}  // namespace

TransformerLayer::TransformerLayer(const params::ParameterStore& store, const ModelConfig& config,
                                   int index, const std::optional<kernels::RopeTable>& rope,
                                   const distributed::ProcessGroup& expert_group,
                                   distributed::TensorParallelGroup tensor_group)
    : attention_norm_(store, LayerName(index) + ".attention_norm", config),
      attention_(store, LayerName(index) + ".attention", config, rope, tensor_group),
      attention_dropout_(config, LayerName(index) + ".attention.output", config.hidden_dropout),
      mlp_norm_(store, LayerName(index) + ".mlp_norm", config),
      mlp_(MakeFeedForward(store, config, index, expert_group, tensor_group)),
      mlp_dropout_(config, LayerName(index) + ".mlp", config.hidden_dropout) {}

at::Tensor TransformerLayer::Forward(const at::Tensor& input, const ForwardContext& context) const {
  const at::Tensor hidden = attention_dropout_.AddToResidual(
      attention_.Forward(attention_norm_.Forward(input), context), input, context);
  return mlp_dropout_.AddToResidual(FeedForward(mlp_norm_.Forward(hidden), context), hidden,
                                    context);
}

at::Tensor TransformerLayer::FeedForward(const at::Tensor& hidden,
                                         const ForwardContext& context) const {
  if (const Mlp* dense = std::get_if<Mlp>(&mlp_)) return dense->Forward(hidden);
  return std::get<MoeLayer>(mlp_).Forward(hidden, context);
}

Gpt::Gpt(const params::ParameterStore& store, const ModelConfig& config,
         const distributed::ProcessGroup& expert_group,
         distributed::TensorParallelGroup tensor_group)
    : recomputed_groups_(config.recomputed_groups) {
  std::optional<kernels::RopeTable> rope;
  if (config.shape.rotary) {
    rope = kernels::MakeRopeTable(config.seq_length, config.rope, store.device());
  }
  for (const layout::ModelChunk& chunk : store.layout().chunks) {
    if (chunk.is_first) embedding_.emplace(store, config, tensor_group);
    for (auto index = static_cast<int>(chunk.layers.begin); index < chunk.layers.end; ++index) {
      layers_.try_emplace(index, store, config, index, rope, expert_group, tensor_group);
    }
    if (!chunk.is_last) continue;
    final_norm_.emplace(store, "final_norm", config);
    head_.emplace(store, config, tensor_group);
  }
}

at::Tensor Gpt::Forward(const layout::ModelChunk& chunk, const at::Tensor& input,
                        const ForwardContext& context) const {
  at::Tensor hidden = chunk.is_first ? embedding_->Forward(input, context) : input;
  int64_t next_layer = chunk.layers.begin;
  for (const layout::Range group : recomputed_groups_) {
    if (!chunk.layers.Contains(group.begin)) continue;
    const auto run_group = [this, group](const at::Tensor& start,
                                         const ForwardContext& group_context) {
      return RunLayers(group, start, group_context);
    };
    hidden =
        RunWithRecompute(run_group, RunLayers({next_layer, group.begin}, hidden, context), context);
    next_layer = group.end;
  }
  hidden = RunLayers({next_layer, chunk.layers.end}, std::move(hidden), context);
  return chunk.is_last ? final_norm_->Forward(hidden) : hidden;
}

at::Tensor Gpt::RunLayers(layout::Range layers, at::Tensor hidden,
                          const ForwardContext& context) const {
  for (int64_t index = layers.begin; index < layers.end; ++index) {
    const tracing::Span span("layer", {"index", index});
    hidden = layers_.at(index).Forward(hidden, context);
  }
  return hidden;
}

}  // namespace ballast::model
