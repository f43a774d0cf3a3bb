#pragma once

#include <cstdint>
#include <vector>

#include "layout/model_shape.h"
#include "layout/range.h"
#include "layout/rank_grid.h"
#include "layout/tensors.h"

// Where a rank's tensors lie in its flat weight, gradient and optimizer arrays.
namespace ballast::layout {

// Tensors and shards start on a block, so a block never holds two tensors or has two owners.
inline constexpr int64_t kBlock = 128;

struct LayoutOptions {
  bool sharded = false;           // Each rank updates its shard alone.
  int64_t bucket_elements = 0;    // 0 puts each buffer in one bucket.
  int64_t shard_multiple = 1;     // In elements. Shards are also whole blocks.
  std::vector<int> chunk_layers;  // As for `ChunksOfStage`.
};

// What is split evenly over a group: a whole dense bucket, or one expert.
struct Segment {
  Range range;
  Range shard;               // This rank's part, whose gradient it sums.
  Range owned;               // What this rank updates: the shard if sharded, else all.
  int64_t state_offset = 0;  // Of `owned` in the optimizer's arrays.
  std::vector<int> tensors;
};

struct Bucket {
  ReplicaGroup replica_group = ReplicaGroup::kDense;
  std::vector<int> segments;
};

struct PlacedTensor {
  LocalTensor tensor;
  Range range;
  int segment = 0;
  int bucket = 0;
};

struct StateLayout {
  std::vector<ModelChunk> chunks;
  std::vector<PlacedTensor> tensors;  // In order of definition.
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;  // Buffer by buffer, each in order of definition.
  int64_t elements = 0;         // Of the weights, and of the gradients.
  int64_t owned_elements = 0;   // Of each optimizer array.
  int64_t slot_elements = 0;    // Of one expert's segment.

  bool HasLayer(int layer) const;
};

// As in Megatron, buckets fill from the last tensor backwards and close once they are full.
// A bucket never splits a tensor or an expert. All ranks of a stage get the same buckets.
StateLayout LayOutState(const ModelShape& shape, const RankGrid& grid,
                        const LayoutOptions& options);

}  // namespace ballast::layout
