#pragma once

#include <span>
#include <vector>

#include "layout/model_shape.h"
#include "layout/pipeline.h"
#include "layout/rank_grid.h"

namespace ballast::features::layouts {

// A quantity summed over matrices, apart by how ranks divide them.
struct ByKind {
  double split = 0;       // Tensor parallelism splits these.
  double replicated = 0;  // Every rank of a stage holds these whole.
  double expert = 0;      // One expert's, in each MoE layer.

  ByKind& operator+=(const ByKind& other);
  double sum() const { return split + replicated + expert; }
  // One rank's share, which has all of its experts.
  ByKind OnRank(const layout::RankGrid& grid, int experts) const;
};

// A rank's part of what it holds, if the ranks that hold the same matrices share them evenly.
double ShardOf(const ByKind& held, const layout::RankGrid& grid);

// The matrices of a part of the model. Norms and biases are too small to count.
struct Weights {
  ByKind elements;
  ByKind trained;        // The same, or under LoRA the adapters' elements.
  ByKind newton_schulz;  // The operations of one Newton-Schulz step on all that Muon updates.

  Weights& operator+=(const Weights& other);
  Weights OnRank(const layout::RankGrid& grid, int experts) const;
};

// A model's sizes in a form that is quick to add up for any layout.
struct ModelWeights {
  explicit ModelWeights(const layout::ModelShape& shape);

  // What one rank of the stage that has these chunks holds.
  Weights OnRank(const layout::RankGrid& grid, std::span<const layout::ModelChunk> chunks) const;

  int experts = 0;
  bool tied = false;
  Weights embedding;
  std::vector<Weights> layers;
  Weights output;  // It repeats the word embeddings if the two are tied.
};

}  // namespace ballast::features::layouts
