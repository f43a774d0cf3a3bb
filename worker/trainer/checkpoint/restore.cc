#include "worker/trainer/checkpoint/restore.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <span>

#include "absl/status/status_macros.h"
#include "formats/checkpoint/slice_file.h"
#include "worker/trainer/base/progress.h"

namespace ballast::checkpoint {
namespace {

// Whole blocks. Splitting and rounding make temporaries, so it is small.
constexpr int64_t kChunk = 1 << 16;

// Part of one local tensor, from the start of a block.
struct Chunk {
  layout::Range range;
  std::vector<params::LogicalRun> runs;
  kernels::AdamWTensors state;
};

absl::StatusOr<at::Tensor> Read(const Source& source, std::string_view kind, const Chunk& chunk) {
  const at::Tensor values = at::empty({chunk.range.size()}, at::kFloat);
  const std::span all(values.data_ptr<float>(), values.numel());
  for (const params::LogicalRun& run : chunk.runs) {
    ABSL_RETURN_IF_ERROR(
        source.read(kind, run.name, run.first,
                    all.subspan(run.flat.begin - chunk.range.begin, run.flat.size())));
  }
  return values.to(chunk.state.weight.device());
}

absl::Status RestoreChunk(const Source& source, bool optimizer, const Chunk& chunk) {
  const kernels::AdamWTensors& state = chunk.state;
  ABSL_ASSIGN_OR_RETURN(const at::Tensor masters, Read(source, kMasters, chunk));
  kernels::SetMasters(state, masters);
  if (state.ema.defined()) {
    const bool saved = optimizer && source.manifest.has_ema_digest();
    ABSL_ASSIGN_OR_RETURN(const at::Tensor ema, saved ? Read(source, kAverages, chunk) : masters);
    state.ema.copy_(ema);
  }
  for (const auto& [kind, moment] : {std::pair{kFirstMoments, state.first_moment},
                                     std::pair{kSecondMoments, state.second_moment}}) {
    ABSL_ASSIGN_OR_RETURN(
        const at::Tensor values,
        optimizer ? Read(source, kind, chunk) : at::zeros(masters.sizes(), masters.options()));
    moment.WriteNearest(values);
  }
  return absl::OkStatus();
}

absl::Status RestoreBiases(const Source& source, const params::ParameterStore& store) {
  for (const auto& [layer, bias] : store.expert_biases()) {
    const at::Tensor values = at::empty(bias.sizes(), at::kFloat);
    ABSL_RETURN_IF_ERROR(source.read(kMasters, layout::ExpertBiasName(layer), 0,
                                     std::span(values.data_ptr<float>(), values.numel())));
    bias.copy_(values);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Restore(const Source& source, bool optimizer, trainer::Engine& engine) {
  const params::ParameterStore& store = engine.store();
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    const layout::Segment& segment = store.layout().segments[placed.segment];
    const layout::Range owned = layout::Intersect(placed.range, segment.owned);
    for (int64_t begin = owned.begin; begin < owned.end; begin += kChunk) {
      const layout::Range range{begin, std::min(begin + kChunk, owned.end)};
      ABSL_RETURN_IF_ERROR(RestoreChunk(
          source, optimizer,
          {range, store.LogicalRuns(placed, range), engine.optimizer().View(segment, range)}));
      progress::Note();
    }
  }
  engine.StateWasRestored(optimizer ? source.manifest.optimizer_steps() : 0);
  return RestoreBiases(source, store);
}

absl::Status RestoreWeights(const Source& source, const params::ParameterStore& store) {
  const std::span weights(store.weights().data_ptr<float>(), store.weights().numel());
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    for (const params::LogicalRun& run : store.LogicalRuns(placed, placed.range)) {
      ABSL_RETURN_IF_ERROR(source.read(kMasters, run.name, run.first,
                                       weights.subspan(run.flat.begin, run.flat.size())));
    }
  }
  return RestoreBiases(source, store);
}

}  // namespace ballast::checkpoint
