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
  // These two are ZeRO-2 and ZeRO-3, and need `sharded`.
  bool shards_gradients = false;
  bool shards_weights = false;
  bool releases_gradients = false;  // A gradient lasts only until its bucket has been updated.
  double offloaded_fraction = 0;    // This share of the optimizer state is in host memory.
  bool muon = false;                // The tensors that Muon updates get segments of their own.

  // Whether no bucket spans two layers, or two modules outside the layers.
  bool cuts_by_layer() const {
    return shards_gradients || shards_weights || releases_gradients || offloaded_fraction > 0;
  }
  // The options for weights that do not train: a LoRA base, or DPO's reference.
  LayoutOptions Frozen() const {
    return {.sharded = shards_weights,
            .bucket_elements = shards_weights ? bucket_elements : 0,
            .chunk_layers = chunk_layers,
            .shards_weights = shards_weights};
  }
  bool operator==(const LayoutOptions&) const = default;
};

// What a rank keeps of a bucket's weights or gradients while no layer is using them.
enum class Kept { kWhole, kShard, kNothing };

// A segment is a padded range of the flat buffers that is sharded evenly over a `ReplicaGroup`. It
// is one expert, so that an expert can migrate without resharding the others, or all that one
// update rule has in a dense bucket.
struct Segment {
  Range range;
  Range shard;               // The part that this rank gets from the reduce-scatter.
  Range owned;               // What this rank updates: `shard` if sharded, and otherwise `range`.
  std::vector<int> tensors;  // Indices into `StateLayout::tensors`.
  int bucket = 0;
  bool is_all_muon = false;  // Muon updates all its tensors, so it has no second moment.
};

// The unit in which gradients are reduced and weights are all-gathered.
struct Bucket {
  ReplicaGroup replica_group = ReplicaGroup::kDense;
  std::vector<int> segments;  // Indices into `StateLayout::segments`.
  int ranks = 1;              // The size of the replica group.
  int layer = -1;             // That of its last tensor.
  Range range;                // Its segments, and any spare slots among or after them.
  // The size of `range` on tensor-parallel rank 0, whose shards are the largest. Whatever decides
  // the order of collectives must go by this, so that all ranks of a stage decide alike.
  int64_t nominal_elements = 0;
  Kept weights = Kept::kWhole;
  Kept gradients = Kept::kWhole;
  bool is_offloaded = false;  // Its master weights and optimizer state are in host memory.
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
  int64_t owned_elements = 0;   // The elements that this rank updates.
  int64_t slot_elements = 0;    // The size of one expert's segment.

  // `segment` must be one of `segments`.
  int IndexOf(const Segment& segment) const { return static_cast<int>(&segment - segments.data()); }
  // Whether the layer is on this rank's pipeline stage.
  bool HasLayer(int layer) const;
  // Whether this rank updates only a part of the bucket.
  bool IsSharded(int bucket) const;
  // The part of a segment whose weights this rank always has.
  Range KeptWeights(const Segment& segment) const;
  // The size of what this rank always has of `&Bucket::weights` or `&Bucket::gradients`.
  int64_t KeptElements(Kept Bucket::* buffer) const;
};

// Lays out the tensors that train, which under LoRA are the adapters alone.
//
// As in Megatron, buckets fill from the last tensor backwards and close once they are full.
// A bucket never splits a tensor or an expert, and under `cuts_by_layer` not a layer's experts. All
// ranks of a stage get the same buckets.
//
// A tied embedding that two stages share is always kept whole, since they use it at different
// times.
//
// A layer's experts lie one after another, and `spare_slots` more slots of the same size follow
// them, so that a grouped GEMM can take all as one tensor. A spare slot is in no segment.
StateLayout LayOutState(const ModelShape& shape, const RankGrid& grid, const LayoutOptions& options,
                        int spare_slots = 0);

}  // namespace ballast::layout
