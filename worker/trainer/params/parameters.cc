#include "worker/trainer/params/parameters.h"

#include <cmath>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "absl/strings/str_cat.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/kernels/random.h"

namespace ballast::params {
namespace {

at::Tensor UniformValues(layout::RandomKey key, const LogicalRun& run) {
  const double bound = 1 / std::sqrt(static_cast<double>(run.row_length));
  at::Tensor values = at::empty({run.flat.size()}, at::kFloat);
  for (auto index = static_cast<uint32_t>(run.first);
       float& value : std::span(values.data_ptr<float>(), values.numel())) {
    value = static_cast<float>(((key.Bits(index++) + 0.5) * 0x1p-31 - 1) * bound);
  }
  return values;
}

at::Tensor ViewInShapeOf(const layout::PlacedTensor& placed, const base::FlatBuffer* buffer) {
  if (buffer == nullptr) return {};
  const at::Tensor values = buffer->View(placed.bucket, placed.range);
  return placed.tensor.is_matrix ? values.view({-1, placed.tensor.columns()}) : values;
}

at::TensorOptions FloatOptions(bool bf16, at::Device device) {
  return at::dtype(bf16 ? at::kBFloat16 : at::kFloat).device(device);
}

}  // namespace

ParameterStore::ParameterStore(const ModelConfig& config, const layout::RankGrid& grid,
                               const layout::LayoutOptions& options, at::Device device,
                               std::shared_ptr<ParameterStore> base)
    : lora_(config.shape.lora),
      base_(std::move(base)),
      layout_(layout::LayOutState(config.shape, grid, options, config.spare_slots)),
      local_experts_(config.shape.experts / grid.expert_parallel),
      spare_slots_(config.spare_slots),
      has_redundant_gradients_(grid.tensor_index() > 0 && !config.sequence_parallel),
      weights_(layout_, &layout::Bucket::weights, FloatOptions(config.bf16, device)),
      gradients_(config.inference_only ? nullptr
                                       : std::make_unique<base::FlatBuffer>(
                                             layout_, &layout::Bucket::gradients,
                                             FloatOptions(config.bf16_gradients, device))) {
  std::vector<int> experts(local_experts_);
  std::iota(experts.begin(), experts.end(), grid.expert_index() * local_experts_);
  expert_in_slot_.assign(config.shape.layers, experts);
  for (const layout::PlacedTensor& placed : layout_.tensors) {
    index_by_name_.emplace(placed.tensor.name, index_by_name_.size());
    segment_of_slot_[{placed.tensor.layer, placed.tensor.slot}] = placed.segment;
  }
  if (config.draws_weights || lora_) Draw(config);
  if (lora_ && base_ == nullptr) {
    base_ = std::make_shared<ParameterStore>(config.Frozen(), grid, options.Frozen(), device);
  }
  if (!config.shape.expert_bias || lora_) return;
  std::vector<int> layers = config.shape.MoeLayers();
  std::erase_if(layers, [this](int layer) { return !layout_.HasLayer(layer); });
  stacked_expert_biases_ =
      at::zeros({std::ssize(layers), config.shape.experts}, at::dtype(at::kFloat).device(device));
  for (int64_t row = 0; const int layer : layers)
    expert_biases_[layer] = stacked_expert_biases_[row++];
}

void ParameterStore::Draw(const ModelConfig& config) const {
  for (const layout::PlacedTensor& placed : layout_.tensors) {
    Initialize(placed, config);
    progress::Note();
  }
}

Parameter ParameterStore::Get(const std::string& name) const {
  Parameter parameter = Find(name);
  TORCH_CHECK(parameter, "The layout has no tensor ", name);
  return parameter;
}

Parameter ParameterStore::Find(const std::string& name) const {
  const auto found = index_by_name_.find(name);
  if (found == index_by_name_.end()) return base_ != nullptr ? base_->Find(name) : Parameter();
  const layout::PlacedTensor& placed = layout_.tensors[found->second];
  const layout::TensorSplit split = placed.tensor.split;
  return {ViewInShapeOf(placed, &weights_),
          ViewInShapeOf(placed, gradients()),
          placed.bucket,
          &hooks_,
          split,
          has_redundant_gradients_ && split == layout::TensorSplit::kReplicated};
}

AdapterShape ParameterStore::AdapterOf(const std::string& name) const {
  if (!lora_) return {};
  const int index = base_->index_by_name_.at(absl::StrCat(name, layout::kWeightSuffix));
  const auto adapter = layout::AdapterOf(base_->layout_.tensors[index].tensor, *lora_);
  return adapter ? AdapterShape{adapter->parts, lora_->scale} : AdapterShape();
}

at::Tensor ParameterStore::ExpertBias(int layer) const {
  if (base_ != nullptr) return base_->ExpertBias(layer);
  const auto found = expert_biases_.find(layer);
  return found != expert_biases_.end() ? found->second : at::Tensor();
}

const layout::Segment* ParameterStore::SlotSegment(int layer, int slot) const {
  const auto found = segment_of_slot_.find({layer, slot});
  return found != segment_of_slot_.end() ? &layout_.segments[found->second] : nullptr;
}

std::vector<LogicalRun> ParameterStore::LogicalRuns(const layout::PlacedTensor& placed,
                                                    layout::Range within) const {
  const layout::LocalTensor& tensor = placed.tensor;
  const int expert = ExpertIn(tensor);
  const int64_t start = placed.range.begin;
  std::vector<LogicalRun> runs;
  for (const layout::ContiguousRun& run :
       layout::ContiguousRuns(tensor, {within.begin - start, within.end - start})) {
    runs.push_back({run.subtensor->LogicalName(expert),
                    run.first_logical,
                    {start + run.local.begin, start + run.local.end},
                    run.subtensor->logical_columns});
  }
  return runs;
}

void ParameterStore::Initialize(const layout::PlacedTensor& placed,
                                const ModelConfig& config) const {
  const layout::Segment& segment = layout_.segments[placed.segment];
  const layout::Range kept = layout::Intersect(placed.range, layout_.KeptWeights(segment));
  if (kept.empty()) return;
  const at::Tensor weights = weights_.KeptView(segment, kept);
  double std_dev = config.init_std;
  switch (placed.tensor.init) {
    case layout::Init::kZeros:
      return;
    case layout::Init::kOnes:
      weights.fill_(1);
      return;
    case layout::Init::kScaledNormal:
      std_dev /= std::sqrt(2.0 * config.shape.main_layers());
      break;
    case layout::Init::kNormal:
    case layout::Init::kUniform:
      break;
  }
  // The values are drawn on the host, so that a job starts from the same bits on every device.
  const at::Tensor drawn =
      weights.is_cpu() ? weights : at::empty(weights.sizes(), weights.scalar_type());
  for (const LogicalRun& run : LogicalRuns(placed, kept)) {
    const layout::RandomKey key = config.Key("weights").With(run.name);
    const at::Tensor part = drawn.narrow(0, run.flat.begin - kept.begin, run.flat.size());
    if (placed.tensor.init == layout::Init::kUniform) {
      part.copy_(UniformValues(key, run));
    } else {
      kernels::FillNormal(key, run.first, std_dev, part);
    }
  }
  weights.copy_(drawn);
}

}  // namespace ballast::params
