#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layout/range.h"

// How layers are dealt out to pipeline stages, and the order in which a stage runs them.
namespace ballast::layout {

// Adjacent layers that one stage runs in one go.
struct ModelChunk {
  Range layers;
  bool is_first = true;  // Of the model: it has the embedding.
  bool is_last = true;   // It has the final norm and the output layer.
};

// `chunk_layers` counts the layers of each of the model's chunks, and chunk c is on stage c mod
// `stages`. Empty is one chunk of an even share on each.
std::vector<ModelChunk> ChunksOfStage(int layers, std::span<const int> chunk_layers, int stages,
                                      int stage);

struct PipelineOp {
  bool is_forward = true;
  int chunk = 0;  // Among the stage's own.
  int64_t micro_batch = 0;
  bool operator==(const PipelineOp&) const = default;
};

// One stage's operations in one step, in Megatron's order: some forward passes to fill the
// pipeline, then one forward and one backward in turn, then the backward passes that are left.
// With several chunks, the micro-batches must be a multiple of the stages.
struct PipelineSchedule {
  int stages = 1;
  int stage = 0;
  int chunks = 1;  // On each stage.
  int64_t micro_batches = 1;

  // Forward passes; there are as many backward ones.
  int64_t passes() const { return micro_batches * chunks; }
  int64_t size() const { return 2 * passes(); }
  PipelineOp operator[](int64_t index) const;

  // The `index`-th forward pass. An evaluation runs these alone.
  PipelineOp Forward(int64_t index) const;
  // The share of a step for which a stage is idle, if chunks take equally long and transfers no
  // time.
  double Bubble() const;
};

}  // namespace ballast::layout
