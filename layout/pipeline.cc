#include "layout/pipeline.h"

#include <algorithm>

namespace ballast::layout {

std::vector<ModelChunk> ChunksOfStage(int layers, std::span<const int> chunk_layers, int stages,
                                      int stage) {
  if (chunk_layers.empty())
    return {{EvenShard(layers, stages, stage), stage == 0, stage == stages - 1}};
  std::vector<ModelChunk> chunks;
  Range range;
  for (int64_t i = 0; i < std::ssize(chunk_layers); ++i) {
    range = {range.end, range.end + chunk_layers[i]};
    if (i % stages == stage) chunks.push_back({range, i == 0, i + 1 == std::ssize(chunk_layers)});
  }
  return chunks;
}

// Micro-batches go in groups of `stages`. A group passes through each chunk before the next starts.
PipelineOp PipelineSchedule::Forward(int64_t index) const {
  const int64_t group = index / stages;
  return {true, static_cast<int>(group % chunks), group / chunks * stages + index % stages};
}

PipelineOp PipelineSchedule::operator[](int64_t index) const {
  const int64_t later_stages = stages - stage - 1;
  const int64_t warmup = std::min(
      passes(), chunks == 1 ? later_stages : 2 * later_stages + int64_t{chunks - 1} * stages);
  if (index < warmup) return Forward(index);
  const bool in_steady_state = index < size() - warmup;
  const int64_t steady_index = (index - warmup) / 2;
  if (in_steady_state && (index - warmup) % 2 == 0) return Forward(warmup + steady_index);
  const PipelineOp mirrored = Forward(in_steady_state ? steady_index : index - passes());
  return {false, chunks - 1 - mirrored.chunk, mirrored.micro_batch};
}

// A stage takes one unit for each pass, and forward and backward passes have alternate units. Each
// hop delays a micro-batch by one unit, or in the interleaved schedule by two.
PipelineTime PipelineSchedule::TimeOf(const PipelineOp& operation) const {
  const auto& [is_forward, chunk, micro_batch] = operation;
  const int64_t group = micro_batch / stages * chunks + (is_forward ? chunk : chunks - 1 - chunk);
  const int64_t index = group * stages + micro_batch % stages;
  const int64_t hop = chunks == 1 ? 1 : 2;
  const int64_t first_backward = hop * (int64_t{chunks} * stages - 1) + 1;  // On the last stage.
  const int64_t start =
      2 * index + (is_forward ? hop * stage : first_backward + hop * (stages - 1 - stage));
  return {start, start + hop};
}

double PipelineSchedule::Bubble() const {
  return (stages - 1) / static_cast<double>(passes() + stages - 1);
}

}  // namespace ballast::layout
