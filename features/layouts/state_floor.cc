#include "features/layouts/state_floor.h"

#include <algorithm>
#include <cstdint>

#include "features/layouts/job_config.h"

namespace ballast::features::layouts {
namespace {

// What a rank keeps of the matrices that it holds, if they are sharded between their uses: its
// shards, and the whole of the largest layer while that is in use.
double ShardAndWindow(const ByKind& held, const ByKind& largest_layer,
                      const layout::RankGrid& grid) {
  return ShardOf(held, grid) + largest_layer.sum() - ShardOf(largest_layer, grid);
}

double StageFloor(const JobConfig& job, const ModelWeights& weights, bool on_gpu, int stage) {
  const layout::RankGrid& grid = job.grid;
  const ModelConfig& model = job.engine.model;
  const layout::LayoutOptions& options = job.engine.layout;
  const std::vector<layout::ModelChunk> chunks =
      layout::ChunksOfStage(model.shape.layers, options.chunk_layers, grid.stages, stage);
  const Weights held = weights.OnRank(grid, chunks);
  Weights largest;
  for (const layout::ModelChunk& chunk : chunks) {
    for (int64_t layer = chunk.layers.begin; layer < chunk.layers.end; ++layer) {
      const Weights own = weights.layers[layer].OnRank(grid, weights.experts);
      if (own.elements.sum() > largest.elements.sum()) largest = own;
    }
  }

  const double kept = options.shards_weights ? ShardAndWindow(held.elements, largest.elements, grid)
                                             : held.elements.sum();
  double gradients = options.shards_gradients ? ShardAndWindow(held.trained, largest.trained, grid)
                                              : held.trained.sum();
  if (options.releases_gradients) gradients = 0;
  double owned = options.sharded ? ShardOf(held.trained, grid) : held.trained.sum();
  // Two stages shard the state of an embedding that they share. `held` lacks an untied copy.
  const bool counts_shared =
      chunks.front().is_first ? model.shape.shares_embedding() : weights.tied;
  if (options.sharded && counts_shared && chunks.front().is_first != chunks.back().is_last) {
    const Weights& shared = weights.tied ? weights.output : weights.embedding;
    owned -= ShardOf(shared.trained.OnRank(grid, 0), grid) / 2;
  }
  if (on_gpu && options.offloaded_fraction > 0) owned = 0;
  return kept * (model.bf16 ? 2 : 4) + gradients * (model.bf16_gradients ? 2 : 4) +
         owned * OptimizerBytesPerElement(job);
}

}  // namespace

std::vector<FixedMemory> StateFloor(const JobConfig& job, const ModelWeights& weights,
                                    bool on_gpu) {
  std::vector<FixedMemory> stages(job.grid.stages);
  for (int stage = 0; stage < job.grid.stages; ++stage) {
    const double bytes = StageFloor(job, weights, on_gpu, stage);
    stages[stage].bytes = static_cast<int64_t>(std::min(bytes, 0x1p61));
  }
  return stages;
}

}  // namespace ballast::features::layouts
