#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "layout/model_shape.h"
#include "layout/pipeline.h"
#include "layout/range.h"
#include "layout/rank_grid.h"

// A model's logical tensors, and the local tensors into which a rank fuses its boxes of them.
// Initial weights and the digest are defined on logical tensors alone.
namespace ballast::layout {

// Random numbers and hashes index a logical tensor's elements with 32 bits.
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 32;

inline constexpr int kNoSlot = -1;

enum class Init {
  kNormal,
  kNormalByDepth,  // Divided by sqrt(2 * layers): matrices that write to the residual stream.
  kZeros,
  kOnes,
};

// How the tensor group shares a tensor.
enum class TensorSplit {
  kReplicated,
  kReplicatedPerHead,  // Each rank applies it to other heads, so their gradients add up.
  kColumnParallel,     // By rows: Megatron's column-parallel layer, and the vocabulary.
  kRowParallel,        // By columns: its row-parallel layer.
};

// Which ranks hold the same tensor.
enum class ReplicaGroup {
  kDense,      // The data-parallel group.
  kExpert,     // The expert-data-parallel group.
  kStage,      // All of a stage, whose tensor groups do not split it.
  kEmbedding,  // The data-parallel groups of the first and the last stage.
};

inline constexpr ReplicaGroup kReplicaGroups[] = {ReplicaGroup::kDense, ReplicaGroup::kExpert,
                                                  ReplicaGroup::kStage, ReplicaGroup::kEmbedding};

// Rising.
std::vector<int> RanksOf(ReplicaGroup replica_group, const RankGrid& grid);

// A box of one logical tensor. A vector counts as a single column.
struct Subtensor {
  std::string name;  // An expert's has `*` for its id.
  int64_t logical_columns = 1;
  Range rows;
  Range columns;

  int64_t size() const { return rows.size() * columns.size(); }
  std::string LogicalName(int expert) const;
};

// Pieces of equal width, stacked by rows in one row-major array.
struct LocalTensor {
  std::string name;
  std::vector<Subtensor> subtensors;
  bool is_matrix = true;  // Only matrices decay.
  Init init = Init::kNormal;
  TensorSplit split = TensorSplit::kReplicated;
  ReplicaGroup replica_group = ReplicaGroup::kDense;
  int layer = -1;      // -1 is outside the layers.
  int slot = kNoSlot;  // Which of the rank's places for an expert this belongs to.

  int64_t columns() const { return subtensors.front().columns.size(); }
  int64_t size() const;
  bool is_expert() const { return slot != kNoSlot; }
};

// Elements that are adjacent both in a local tensor and in a logical one.
struct ContiguousRun {
  const Subtensor* subtensor = nullptr;
  Range local;
  int64_t first_logical = 0;
};

// The tensors of one rank, in Megatron's order of definition.
std::vector<LocalTensor> LocalTensors(const ModelShape& shape, const RankGrid& grid,
                                      std::span<const ModelChunk> chunks);

// Splits the elements `local` of a tensor into runs.
std::vector<ContiguousRun> Runs(const LocalTensor& tensor, Range local);

// Elements of all logical tensors.
int64_t CountParameters(const ModelShape& shape);

// Prefixes of the local tensors' names; layers count from 0.
std::string LayerName(int layer);
std::string SlotName(int layer, int slot);

// The logical name of a router's steering bias, which is part of the model but no parameter.
std::string ExpertBiasName(int layer);

}  // namespace ballast::layout
