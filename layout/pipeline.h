#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layout/range.h"

// How layers are assigned to pipeline stages, and the order in which a stage runs them.
namespace ballast::layout {

// Consecutive layers on one pipeline stage. With a virtual pipeline, a stage has several chunks.
struct ModelChunk {
  Range layers;
  bool is_first = true;  // It is the model's first chunk, and has the embedding.
  bool is_last = true;   // It is the model's last, and has the final norm and the output layer.
};

// Returns one stage's chunks. `chunk_layers` has the number of layers in each of the model's
// chunks, and chunk c is on stage c mod `stages`. If it is empty, the layers are split evenly into
// one chunk for each stage.
std::vector<ModelChunk> ChunksOfStage(int layers, std::span<const int> chunk_layers, int stages,
                                      int stage);

// The forward or backward pass of one micro-batch through one model chunk.
struct PipelineOp {
  bool is_forward = true;
  int chunk = 0;  // An index into this stage's chunks.
  int64_t micro_batch = 0;
  bool operator==(const PipelineOp&) const = default;
};

// A pass's place in an order on which all stages agree. A stage's passes start at rising times, and
// the pass that takes one's result, on a neighbouring stage, starts exactly when that is due.
struct PipelineTime {
  int64_t start = 0;
  int64_t due = 0;
};

// One stage's operations in one step, in the order of Megatron's 1F1B schedule: warm-up forward
// passes, a steady state of one forward and one backward pass, and cool-down backward passes. With
// several chunks it is interleaved 1F1B, and `micro_batches` must be a multiple of `stages`.
struct PipelineSchedule {
  int stages = 1;
  int stage = 0;
  int chunks = 1;  // The model chunks on each stage: the virtual pipeline size.
  int64_t micro_batches = 1;

  // The number of forward passes. There are as many backward passes.
  int64_t passes() const { return micro_batches * chunks; }
  int64_t size() const { return 2 * passes(); }
  PipelineOp operator[](int64_t index) const;

  // The `index`-th forward pass. An evaluation runs these alone.
  PipelineOp Forward(int64_t index) const;
  // It does not depend on `micro_batches`.
  PipelineTime TimeOf(const PipelineOp& operation) const;
  // The pipeline bubble: the fraction of a step for which a stage is idle, if all chunks take
  // equally long and communication takes no time.
  double Bubble() const;
};

}  // namespace ballast::layout
