#include "worker/trainer/checkpoint/restore.h"

#include <span>

#include "absl/status/status_macros.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/progress.h"

namespace ballast::checkpoint {
namespace {

// Whole blocks. Splitting and rounding make temporaries, so it is small.
constexpr int64_t kChunk = 1 << 16;

// Part of one local tensor, from the start of a block.
struct Chunk {
  layout::Range range;
  std::vector<model::LogicalRun> runs;
  kernels::AdamWTensors state;
};

absl::StatusOr<at::Tensor> Read(Reader& reader, std::string_view kind, const Chunk& chunk) {
  const at::Tensor values = kernels::Empty({chunk.range.size()}, at::kFloat);
  const std::span all(values.data_ptr<float>(), values.numel());
  for (const model::LogicalRun& run : chunk.runs) {
    ABSL_RETURN_IF_ERROR(
        reader.Read(kind, run.name, run.first,
                    all.subspan(run.flat.begin - chunk.range.begin, run.flat.size())));
  }
  return values.to(chunk.state.weight.device());
}

absl::Status RestoreChunk(Reader& reader, bool optimizer, const Chunk& chunk) {
  const kernels::AdamWTensors& state = chunk.state;
  ABSL_ASSIGN_OR_RETURN(const at::Tensor masters, Read(reader, kMasters, chunk));
  kernels::SetMasters(state, masters);
  if (state.average.defined()) {
    const bool saved = optimizer && reader.manifest().has_ema_digest();
    ABSL_ASSIGN_OR_RETURN(const at::Tensor average,
                          saved ? Read(reader, kAverages, chunk) : masters);
    state.average.copy_(average);
  }
  for (const auto& [kind, moment] : {std::pair{kFirstMoments, state.first_moment},
                                     std::pair{kSecondMoments, state.second_moment}}) {
    ABSL_ASSIGN_OR_RETURN(
        const at::Tensor values,
        optimizer ? Read(reader, kind, chunk) : kernels::Zeros(masters.sizes(), masters.options()));
    moment.WriteNearest(values);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Restore(Reader& reader, bool optimizer, trainer::Engine& engine) {
  const model::ParameterStore& store = engine.store();
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    const layout::Segment& segment = store.layout().segments[placed.segment];
    const layout::Range owned = layout::Intersect(placed.range, segment.owned);
    for (int64_t begin = owned.begin; begin < owned.end; begin += kChunk) {
      const layout::Range range{begin, std::min(begin + kChunk, owned.end)};
      ABSL_RETURN_IF_ERROR(RestoreChunk(
          reader, optimizer,
          {range, store.LogicalRuns(placed, range), engine.optimizer().View(segment, range)}));
      progress::Note();
    }
  }
  for (const auto& [layer, bias] : store.expert_biases()) {
    const at::Tensor values = kernels::Empty(bias.sizes(), at::kFloat);
    ABSL_RETURN_IF_ERROR(reader.Read(kMasters, layout::ExpertBiasName(layer), 0,
                                     std::span(values.data_ptr<float>(), values.numel())));
    bias.copy_(values);
  }
  engine.StateWasRestored(optimizer ? reader.manifest().optimizer_steps() : 0);
  return absl::OkStatus();
}

}  // namespace ballast::checkpoint
