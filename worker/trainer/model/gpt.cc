#include "worker/trainer/model/gpt.h"

#include <algorithm>
#include <utility>

#include "worker/trainer/model/recompute.h"

namespace ballast::model {

Gpt::Gpt(const params::ParameterStore& store, const ModelConfig& config,
         const distributed::ProcessGroup& expert_group,
         distributed::TensorParallelGroup tensor_group)
    : main_layers_(config.shape.main_layers()), recomputed_groups_(config.recomputed_groups) {
  const auto table_of = [&](const RopeConfig& rope) -> std::optional<kernels::RopeTable> {
    if (!config.shape.rotary) return std::nullopt;
    return kernels::MakeRopeTable(config.seq_length, rope, store.device());
  };
  const auto rope = table_of(config.rope);
  const auto window_rope = config.window_rope ? table_of(*config.window_rope) : rope;
  for (const layout::ModelChunk& chunk : store.layout().chunks) {
    if (chunk.is_first) embedding_.emplace(store, config, tensor_group);
    for (auto index = static_cast<int>(chunk.layers.begin); index < chunk.layers.end; ++index) {
      layers_.try_emplace(index, store, config, index,
                          config.shape.WindowOf(index) > 0 ? window_rope : rope, expert_group,
                          tensor_group);
    }
    if (!chunk.is_last) continue;
    final_norm_.emplace(store, "final_norm", config);
    head_.emplace(store, config, tensor_group);
    for (int index = main_layers_; index < config.shape.layers; ++index)
      prediction_.emplace_back(store, config, index, layers_.at(index), *head_, tensor_group);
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
  hidden = RunLayers({next_layer, std::min<int64_t>(chunk.layers.end, main_layers_)},
                     std::move(hidden), context);
  return chunk.is_last ? final_norm_->Forward(hidden) : hidden;
}

at::Tensor Gpt::RunLayers(layout::Range layers, at::Tensor hidden,
                          const ForwardContext& context) const {
  for (int64_t index = layers.begin; index < layers.end; ++index) {
    hidden = layers_.at(index).Forward(hidden, context);
  }
  return hidden;
}

}  // namespace ballast::model
