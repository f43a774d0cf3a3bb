#include "features/layouts/job_config.h"

#include <cstdint>

namespace ballast::features::layouts {

void ApplyLayout(const Layout& layout, JobConfig& job) {
  job.grid.tensor_parallel = layout.tensor_parallel;
  job.grid.context_parallel = layout.context_parallel;
  job.grid.expert_parallel = layout.expert_parallel;
  job.grid.stages = layout.split->stages;
  job.micro_batch_size = layout.micro_batch_size;
  EngineConfig& engine = job.engine;
  engine.model.sequence_parallel = layout.sequence_parallel;
  engine.layout.chunk_layers = layout.split->chunk_layers;
  engine.layout.chunk_layers.back() += engine.model.shape.prediction_layers;
  engine.layout.sharded = layout.sharding >= Sharding::kOptimizer;
  engine.layout.shards_gradients = layout.sharding >= Sharding::kGradients;
  engine.layout.shards_weights = layout.sharding == Sharding::kWeights;
  engine.overlap_reduce = layout.overlap;
  engine.gather.overlap = layout.overlap && engine.layout.sharded;
  engine.optimizer.residual_masters = layout.reuse_fp32_param;
  ApplyRecompute(*layout.split, layout.recompute, job);
}

void ApplyRecompute(const StageSplit& split, Recompute recompute, JobConfig& job) {
  ModelConfig& model = job.engine.model;
  model.recomputed_groups.clear();
  model.layers_recomputing_activation.clear();
  if (recompute.layers == 0 && !recompute.activation) return;
  for (int layer = 0; const int priority : split.recompute_priorities) {
    if (priority < recompute.layers) {
      model.recomputed_groups.push_back({layer, layer + 1});
    } else if (recompute.activation) {
      model.layers_recomputing_activation.insert(model.layers_recomputing_activation.end(), layer);
    }
    ++layer;
  }
}

Sharding ShardingOf(const JobConfig& job) {
  const layout::LayoutOptions& options = job.engine.layout;
  if (options.shards_weights) return Sharding::kWeights;
  if (options.shards_gradients) return Sharding::kGradients;
  return options.sharded ? Sharding::kOptimizer : Sharding::kNone;
}

double OptimizerBytesPerElement(const JobConfig& job) {
  const OptimizerConfig& optimizer = job.engine.optimizer;
  const int master = !job.engine.model.bf16 ? 0 : optimizer.residual_masters ? 2 : 4;
  const int64_t block = StateArrayBytes(optimizer, {.is_all_muon = optimizer.muon.has_value()},
                                        layout::kBlockElements);
  return master + static_cast<double>(block) / layout::kBlockElements;
}

}  // namespace ballast::features::layouts
