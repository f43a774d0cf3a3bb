#include "worker/trainer/checkpoint/restore.h"

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "absl/status/status_macros.h"
#include "formats/checkpoint/slice_file.h"
#include "layout/scratch.h"
#include "worker/trainer/base/progress.h"

namespace ballast::checkpoint {
namespace {

// The elements of one local tensor that are restored at once. They start on a block.
struct RestoredRange {
  layout::Range flat;
  std::vector<params::LogicalRun> runs;
  optim::StateView state;
};

absl::StatusOr<at::Tensor> ReadRange(const Source& source, std::string_view kind,
                                     const RestoredRange& range) {
  const at::Tensor values = at::empty({range.flat.size()}, at::kFloat);
  const std::span all(values.data_ptr<float>(), values.numel());
  for (const params::LogicalRun& run : range.runs) {
    ABSL_RETURN_IF_ERROR(
        source.read(kind, run.name, run.first,
                    all.subspan(run.flat.begin - range.flat.begin, run.flat.size())));
  }
  return values.to(range.state.weights.weight.device());
}

// A job may turn on an EMA when it resumes, so an array that holds weights may be absent. Any other
// is asked for, and its absence is an error: zeros in its place would silently be another job.
absl::StatusOr<std::set<std::string_view>> ArraysToRead(const Source& source) {
  std::set<std::string_view> names;
  for (const StateArray& array : kStateArrays) {
    ABSL_ASSIGN_OR_RETURN(const bool wanted, array.holds_weights ? source.holds(array.name) : true);
    if (wanted) names.insert(array.name);
  }
  return names;
}

absl::Status RestoreRange(const Source& source, const std::set<std::string_view>& arrays_to_read,
                          const RestoredRange& range) {
  ABSL_ASSIGN_OR_RETURN(const at::Tensor masters, ReadRange(source, kMasters, range));
  range.state.weights.Write(masters);
  for (const auto& [declared, tensor] : range.state.arrays) {
    at::Tensor values = masters;
    if (arrays_to_read.contains(declared->name)) {
      ABSL_ASSIGN_OR_RETURN(values, ReadRange(source, declared->name, range));
    } else if (!declared->holds_weights) {
      values = at::zeros(masters.sizes(), masters.options());
    }
    tensor.WriteNearest(values.to(tensor.values.device()));
  }
  return absl::OkStatus();
}

absl::Status RestoreExpertBiases(const Source& source, const params::ParameterStore& store) {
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
  std::set<std::string_view> arrays_to_read;
  if (optimizer) {
    ABSL_ASSIGN_OR_RETURN(arrays_to_read, ArraysToRead(source));
  }
  const params::ParameterStore& store = engine.store();
  const int64_t step = layout::ElementsConvertedAtOnce(!store.device().is_cpu());
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    const layout::Segment& segment = store.layout().segments[placed.segment];
    const layout::Range owned = layout::Intersect(placed.range, segment.shard);
    for (int64_t begin = owned.begin; begin < owned.end; begin += step) {
      const layout::Range flat{begin, std::min(begin + step, owned.end)};
      ABSL_RETURN_IF_ERROR(RestoreRange(
          source, arrays_to_read,
          {flat, store.LogicalRuns(placed, flat), engine.optimizer().View(segment, flat)}));
      progress::Note();
    }
  }
  engine.StateWasRestored(optimizer ? source.manifest.optimizer_steps() : 0);
  return RestoreExpertBiases(source, store);
}

absl::Status RestoreWeights(const Source& source, const params::ParameterStore& store) {
  const int64_t step = layout::ElementsConvertedAtOnce(!store.device().is_cpu());
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    const layout::Segment& segment = store.layout().segments[placed.segment];
    const layout::Range kept = layout::Intersect(placed.range, store.layout().KeptWeights(segment));
    for (int64_t begin = kept.begin; begin < kept.end; begin += step) {
      const layout::Range flat{begin, std::min(begin + step, kept.end)};
      const at::Tensor weights = store.weights().KeptView(segment, flat);
      ABSL_ASSIGN_OR_RETURN(
          const at::Tensor values,
          ReadRange(source, kMasters,
                    {flat, store.LogicalRuns(placed, flat), {.weights = {weights}}}));
      weights.copy_(store.is_bf16() ? kernels::SplitMaster(values).first : values);
      progress::Note();
    }
  }
  return RestoreExpertBiases(source, store);
}

}  // namespace ballast::checkpoint
