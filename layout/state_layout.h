#pragma once

#include <cstdint>
#include <vector>

#include "layout/model_shape.h"
#include "layout/pipeline.h"
#include "layout/range.h"
#include "layout/rank_grid.h"
#include "layout/tensors.h"

// Where a rank's tensors lie in its flat weight and gradient buffers, and in its optimizer state.
// All sizes and ranges count elements.
namespace ballast::layout {

// Tensors and shards are aligned to blocks of this many elements, so that a block never holds two
// tensors or belongs to two ranks.
inline constexpr int64_t kBlockElements = 128;

struct LayoutOptions {
  bool sharded = false;           // The distributed optimizer: each rank updates only its shard.
  int64_t bucket_elements = 0;    // 0 gives each replica group a single bucket.
  int64_t shard_multiple = 1;     // A shard's size is a multiple of this and of `kBlockElements`.
  std::vector<int> chunk_layers;  // The layers in each model chunk; see `ChunksOfStage`.
};

// A segment is a padded range of the flat buffers that is sharded evenly over a `ReplicaGroup`. It
// is a whole dense bucket or one expert, so that an expert can migrate to another rank without
// resharding the others.
struct Segment {
  Range range;
  Range shard;               // The part that this rank gets from the reduce-scatter.
  Range owned;               // What this rank updates: `shard` if sharded, and otherwise `range`.
  int64_t state_offset = 0;  // Where `owned` starts in the optimizer's arrays.
  std::vector<int> tensors;  // Indices into `StateLayout::tensors`.
};

// The unit in which gradients are reduced and weights are all-gathered.
struct Bucket {
  ReplicaGroup replica_group = ReplicaGroup::kDense;
  std::vector<int> segments;  // Indices into `StateLayout::segments`.
};

// A local tensor, with its range in the flat buffers and the segment and bucket that contain it.
struct PlacedTensor {
  LocalTensor tensor;
  Range range;
  int segment = 0;
  int bucket = 0;
};

struct StateLayout {
  std::vector<ModelChunk> chunks;
  std::vector<PlacedTensor> tensors;  // They are in the order in which the model defines them.
  std::vector<Segment> segments;
  std::vector<Bucket> buckets;  // They are sorted by replica group, and then as `tensors` is.
  int64_t elements = 0;         // The size of the weight buffer, and of the gradient buffer.
  int64_t owned_elements = 0;   // The size of each array of optimizer state.
  int64_t slot_elements = 0;    // The size of one expert's segment.

  // Whether the layer is on this rank's pipeline stage.
  bool HasLayer(int layer) const;
  // Whether this rank updates only a part of the bucket.
  bool IsSharded(int bucket) const;
};

// Lays out the tensors that train, which under LoRA are the adapters alone.
//
// As in Megatron, buckets fill from the last tensor backwards and close once they are full.
// A bucket never splits a tensor or an expert. All ranks of a stage get the same buckets.
//
// A layer's experts lie one after another, and `spare_slots` more slots of the same size follow
// them, so that a grouped GEMM can take all as one tensor. A spare slot is in no segment.
StateLayout LayOutState(const ModelShape& shape, const RankGrid& grid, const LayoutOptions& options,
                        int spare_slots = 0);

}  // namespace ballast::layout
