#pragma once

#include <vector>

namespace ballast::features::layouts {

// What data-parallel ranks shard. Each value is its ZeRO stage, and includes those before it.
enum class Sharding { kNone, kOptimizer, kGradients, kWeights };

// How the layers lie on the pipeline stages.
struct StageSplit {
  int stages = 1;
  int chunks = 1;  // The model chunks on each stage.
  // For `num-layer-list`, so it counts no-op layers too. It is empty if all stages have the same.
  std::vector<int> stage_layers;
  std::vector<int> chunk_layers;          // As `ChunkLayers` returns them.
  std::vector<int> recompute_priorities;  // As `RecomputePriorities` does, over whole stages.
  int most_layers = 0;                    // The recompute count that covers every layer.
};

// What is computed again in the backward pass, and so need not be saved.
struct Recompute {
  int layers = 0;           // So many of each stage's layers are recomputed in full.
  bool activation = false;  // The other layers recompute their MLP's activation function.
};

// One way to run a job on its ranks.
struct Layout {
  int tensor_parallel = 1;
  bool sequence_parallel = false;
  const StageSplit* split = nullptr;
  int expert_parallel = 1;
  int micro_batch_size = 1;
  int context_parallel = 1;
  Sharding sharding = Sharding::kNone;
  bool overlap = false;       // Gradients, and sharded weights, travel during the passes.
  bool learns_order = false;  // `reset-bucket-group-order`.
  bool reuse_fp32_param = false;
  Recompute recompute;
};

}  // namespace ballast::features::layouts
