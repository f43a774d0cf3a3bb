#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "layout/model_shape.h"
#include "layout/pipeline.h"
#include "layout/range.h"
#include "layout/rank_grid.h"

// A logical tensor is a whole, unsharded parameter, such as one layer's query weight. It is the
// same in every parallel layout, so initial weights and the weights' checksum (digest.h) are
// defined on logical tensors. A local tensor is what one rank stores: its shards of one or more
// logical tensors, fused as in QKV.
namespace ballast::layout {

// Random numbers and hashes index a logical tensor's elements with 32 bits.
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 32;

// A slot is a rank's storage for one expert of one layer. A dense tensor is in none.
inline constexpr int kNoSlot = -1;

// How a tensor is initialized.
enum class Init {
  kNormal,
  kScaledNormal,  // Its std is divided by sqrt(2 * layers), as in Megatron's output projections.
  kUniform,       // Within 1 / sqrt(inputs) of 0, as for LoRA's A in PEFT.
  kZeros,
  kOnes,
};

// How tensor parallelism splits a tensor. A weight is stored as [out, in].
enum class TensorSplit {
  kReplicated,
  kReplicatedPartial,  // Each rank uses it for its own shard, so their gradients add up.
  kColumnParallel,     // Dimension 0 is split, as in ColumnParallelLinear and the embedding.
  kRowParallel,        // Dimension 1 is split, as in RowParallelLinear.
};

// The ranks that hold the same tensor, and over which its gradient is reduced. An expert replica,
// which is a one-step copy of a busy expert, belongs to no such group.
enum class ReplicaGroup {
  kDense,      // The data-parallel group.
  kExpert,     // The expert-data-parallel group.
  kStage,      // The whole pipeline stage, for a tensor that tensor parallelism replicates.
  kEmbedding,  // The data-parallel groups of the first and the last stage.
};

inline constexpr ReplicaGroup kReplicaGroups[] = {ReplicaGroup::kDense, ReplicaGroup::kExpert,
                                                  ReplicaGroup::kStage, ReplicaGroup::kEmbedding};

// The global ranks in this rank's replica group of that kind, in ascending order.
std::vector<int> RanksOf(ReplicaGroup replica_group, const RankGrid& grid);

// A rectangular shard of one logical tensor. A vector counts as a single column.
struct Subtensor {
  std::string name;  // The logical tensor's name, with `*` in place of an expert's id.
  int64_t logical_columns = 1;
  Range rows;
  Range columns;
  int64_t logical_rows = 1;

  int64_t size() const { return rows.size() * columns.size(); }
  std::string LogicalName(int expert) const;
};

// Subtensors of equal width, concatenated along dimension 0 in one row-major array.
struct LocalTensor {
  std::string name;
  std::vector<Subtensor> subtensors;
  bool is_matrix = true;  // Weight decay applies only to matrices.
  Init init = Init::kNormal;
  TensorSplit split = TensorSplit::kReplicated;
  ReplicaGroup replica_group = ReplicaGroup::kDense;
  int layer = -1;      // It is -1 for a tensor outside the transformer layers.
  int slot = kNoSlot;  // The expert slot that the tensor belongs to.

  int64_t columns() const { return subtensors.front().columns.size(); }
  int64_t size() const;
  bool is_expert() const { return slot != kNoSlot; }
  // Muon updates these: all matrices but the embeddings and the output layer.
  bool is_hidden_matrix() const { return is_matrix && layer >= 0; }
};

// Elements that are contiguous both in a local tensor and in a logical one.
struct ContiguousRun {
  const Subtensor* subtensor = nullptr;
  Range local;
  int64_t first_logical = 0;  // The first element's index in the logical tensor.
};

// One rank's tensors, in the order in which Megatron's model defines its parameters. They do not
// include LoRA's adapters.
std::vector<LocalTensor> LocalTensors(const ModelShape& shape, const RankGrid& grid,
                                      std::span<const ModelChunk> chunks);

// Maps the elements `local` of a local tensor to the logical tensors.
std::vector<ContiguousRun> ContiguousRuns(const LocalTensor& tensor, Range local);

// The whole model's tensors, in which one expert stands for all of its layer's.
std::vector<LocalTensor> ModelTensors(const ModelShape& shape);

// The number of elements in the logical tensors that those of `ModelTensors` stand for.
int64_t CountElements(const ModelShape& shape, std::span<const LocalTensor> tensors);
inline int64_t CountParameters(const ModelShape& shape) {
  return CountElements(shape, ModelTensors(shape));
}

// The prefixes of local tensors' names, such as "layers.0" and "layers.0.slots.1".
std::string LayerName(int layer);
std::string SlotName(int layer, int slot);

// The logical name of a router's expert bias, which is saved with the model but has no gradient.
std::string ExpertBiasName(int layer);

}  // namespace ballast::layout
