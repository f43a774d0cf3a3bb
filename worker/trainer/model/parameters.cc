#include "worker/trainer/model/parameters.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/kernels/random.h"

namespace ballast::model {

Parameter::Parameter(at::Tensor weight, at::Tensor gradient, int bucket, const BucketHooks* hooks)
    : weight_(std::move(weight)), gradient_(std::move(gradient)), bucket_(bucket), hooks_(hooks) {}

const at::Tensor& Parameter::Use() const {
  if (hooks_ != nullptr) hooks_->before_use(bucket_);
  return weight_;
}

void Parameter::GradientDone() const {
  if (hooks_ != nullptr) hooks_->tensor_done(bucket_);
}

ParameterStore::ParameterStore(const ModelConfig& config, const layout::RankGrid& grid,
                               const layout::LayoutOptions& options)
    : layout_(layout::LayOutState(config.shape, grid, options)),
      weights_(kernels::Zeros({layout_.elements}, config.bf16 ? at::kBFloat16 : at::kFloat)),
      gradients_(
          kernels::Zeros({layout_.elements}, config.bf16_gradients ? at::kBFloat16 : at::kFloat)) {
  const int slots = config.shape.experts / grid.expert_parallel;
  std::vector<int> experts(slots);
  std::iota(experts.begin(), experts.end(), grid.expert_index() * slots);
  expert_in_slot_.assign(config.shape.layers, experts);
  for (const layout::PlacedTensor& placed : layout_.tensors) {
    index_by_name_.emplace(placed.tensor.name, index_by_name_.size());
    Initialize(placed, config);
  }
}

Parameter ParameterStore::Get(const std::string& name) const {
  Parameter parameter = Find(name);
  TORCH_CHECK(parameter, "The layout has no tensor ", name);
  return parameter;
}

Parameter ParameterStore::Find(const std::string& name) const {
  const auto found = index_by_name_.find(name);
  if (found == index_by_name_.end()) return {};
  const layout::PlacedTensor& placed = layout_.tensors[found->second];
  const auto view = [&placed](const at::Tensor& flat) {
    const at::Tensor values = Slice(flat, placed.range);
    return placed.tensor.is_matrix ? values.view({-1, placed.tensor.columns()}) : values;
  };
  return {view(weights_), view(gradients_), placed.bucket, &hooks_};
}

const layout::Segment& ParameterStore::SlotSegment(int layer, int slot) const {
  const int index = index_by_name_.at(layout::SlotName(layer, slot) + ".fc1.weight");
  return layout_.segments[layout_.tensors[index].segment];
}

std::vector<LogicalRun> ParameterStore::LogicalRuns(const layout::PlacedTensor& placed,
                                                    layout::Range within) const {
  const layout::LocalTensor& tensor = placed.tensor;
  const int expert = ExpertIn(tensor);
  const int64_t start = placed.range.begin;
  std::vector<LogicalRun> runs;
  for (const layout::Run& run : layout::Runs(tensor, {within.begin - start, within.end - start})) {
    runs.push_back({run.piece->LogicalName(expert),
                    run.first_logical,
                    {start + run.local.begin, start + run.local.end}});
  }
  return runs;
}

void ParameterStore::Initialize(const layout::PlacedTensor& placed,
                                const ModelConfig& config) const {
  double deviation = config.init_deviation;
  switch (placed.tensor.init) {
    case layout::Init::kZeros:
      return;
    case layout::Init::kOnes:
      Slice(weights_, placed.range).fill_(1);
      return;
    case layout::Init::kNormalByDepth:
      deviation /= std::sqrt(2.0 * config.shape.layers);
      break;
    case layout::Init::kNormal:
      break;
  }
  for (const LogicalRun& run : LogicalRuns(placed, placed.range)) {
    kernels::FillNormal(config.Key("weights").With(run.name), run.first, deviation,
                        Slice(weights_, run.flat));
  }
}

}  // namespace ballast::model
