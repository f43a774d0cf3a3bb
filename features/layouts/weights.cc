#include "features/layouts/weights.h"

#include <algorithm>

#include "layout/adapters.h"
#include "layout/tensors.h"

namespace ballast::features::layouts {

namespace {

double& KindOf(const layout::LocalTensor& tensor, ByKind& sums) {
  if (tensor.is_expert()) return sums.expert;
  const bool is_split = tensor.split == layout::TensorSplit::kColumnParallel ||
                        tensor.split == layout::TensorSplit::kRowParallel;
  return is_split ? sums.split : sums.replicated;
}

// For an m x n matrix X with m <= n, a step computes A = X X^T, A A, and a polynomial in A times X.
double NewtonSchulzFlops(const layout::Subtensor& matrix) {
  const auto m = static_cast<double>(std::min(matrix.rows.size(), matrix.columns.size()));
  return 4 * m * static_cast<double>(matrix.size()) + 2 * m * m * m;
}

}  // namespace

ByKind& ByKind::operator+=(const ByKind& other) {
  split += other.split;
  replicated += other.replicated;
  expert += other.expert;
  return *this;
}

ByKind ByKind::OnRank(const layout::RankGrid& grid, int experts) const {
  return {split / grid.tensor_parallel, replicated, expert * experts / grid.expert_parallel};
}

double ShardOf(const ByKind& held, const layout::RankGrid& grid) {
  return held.split / grid.dense_replicas() + held.replicated / grid.stage_ranks() +
         held.expert / grid.expert_data_parallel();
}

Weights& Weights::operator+=(const Weights& other) {
  elements += other.elements;
  trained += other.trained;
  newton_schulz += other.newton_schulz;
  return *this;
}

Weights Weights::OnRank(const layout::RankGrid& grid, int experts) const {
  return {elements.OnRank(grid, experts), trained.OnRank(grid, experts),
          newton_schulz.OnRank(grid, experts)};
}

ModelWeights::ModelWeights(const layout::ModelShape& shape)
    : experts(shape.experts), tied(shape.tied_output), layers(shape.layers) {
  const auto part_of = [this](const layout::LocalTensor& tensor) -> Weights& {
    if (tensor.layer >= 0) return layers[tensor.layer];
    return tensor.name.starts_with("output") ? output : embedding;
  };
  const std::vector<layout::LocalTensor> tensors = layout::ModelTensors(shape);
  for (const layout::LocalTensor& tensor : tensors) {
    if (tensor.is_matrix)
      KindOf(tensor, part_of(tensor).elements) += static_cast<double>(tensor.size());
  }
  for (const layout::LocalTensor& tensor : layout::TrainedTensors(tensors, shape)) {
    if (!tensor.is_matrix) continue;
    KindOf(tensor, part_of(tensor).trained) += static_cast<double>(tensor.size());
    if (tensor.layer < 0) continue;
    for (const layout::Subtensor& matrix : tensor.subtensors)
      KindOf(tensor, part_of(tensor).newton_schulz) += NewtonSchulzFlops(matrix);
  }
  if (tied) output = {{.split = embedding.elements.split}, {.split = embedding.trained.split}, {}};
}

Weights ModelWeights::OnRank(const layout::RankGrid& grid,
                             std::span<const layout::ModelChunk> chunks) const {
  Weights sum;
  for (const layout::ModelChunk& chunk : chunks) {
    if (chunk.is_first) sum += embedding;
    for (int64_t layer = chunk.layers.begin; layer < chunk.layers.end; ++layer)
      sum += layers[layer];
    if (chunk.is_last && (!tied || grid.stages > 1)) sum += output;
  }
  return sum.OnRank(grid, experts);
}

}  // namespace ballast::features::layouts
