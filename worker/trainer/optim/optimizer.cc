#include "worker/trainer/optim/optimizer.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/zeros.h>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::optim {

using layout::kBlockElements;
using params::ViewOf;

Optimizer::Optimizer(const params::ParameterStore& store, const OptimizerConfig& config)
    : store_(store), config_(config) {
  const layout::StateLayout& layout = store.layout();
  for (const StateArray& array : kStateArrays) {
    const StateArray::Format format = array.format(config);
    if (!format) continue;
    arrays_.push_back({&array, kernels::StateTensor::Zeros(*format, layout.owned_elements,
                                                           array.is_signed, store.device())});
  }
  if (store.weights().scalar_type() == at::kBFloat16) {
    const auto zeros = [&](at::ScalarType type) {
      return at::zeros({layout.owned_elements}, store.weights().options().dtype(type));
    };
    if (config.residual_masters) {
      residuals_ = zeros(at::kShort).fill_(kernels::kExactResidual);
    } else {
      masters_ = zeros(at::kFloat);
    }
  }
  for (const layout::PlacedTensor& placed : layout.tensors) AddShards(placed);
  for (const layout::Segment& segment : layout.segments) {
    gradient_shards_.push_back(ViewOf(store.gradients(), segment.shard));
  }
}

// A block belongs to the subtensor in which it begins, so its stochastic rounding does not depend
// on where the shards are cut.
void Optimizer::AddShards(const layout::PlacedTensor& placed) {
  const layout::Segment& segment = store_.layout().segments[placed.segment];
  const layout::Range owned = layout::Intersect(placed.range, segment.owned);
  layout::Range flat{0, placed.range.begin};
  for (const layout::Subtensor& subtensor : placed.tensor.subtensors) {
    flat = {flat.end, flat.end + subtensor.size()};
    const layout::Range blocks = layout::Intersect(
        owned,
        {layout::RoundUp(flat.begin, kBlockElements), layout::RoundUp(flat.end, kBlockElements)});
    if (blocks.empty()) continue;
    const StateView state = View(segment, blocks);
    if (state.weights.master.defined()) state.weights.master.copy_(state.weights.weight);
    for (const auto& [declared, tensor] : state.arrays) {
      if (declared->holds_weights) tensor.values.copy_(state.weights.weight);
    }
    // Tensor-parallel subtensors take consecutive ranges of the key's stream, so that a range of
    // columns needs one kernel call and not one for each row.
    const int64_t first = subtensor.rows.begin * subtensor.logical_columns +
                          subtensor.columns.begin * subtensor.rows.size();
    shards_.push_back({&placed.tensor, config_.rounding_key.With(subtensor.name)});
    updated_.push_back({.weights = state.weights,
                        .gradient = state.gradient,
                        .first_moment = state.at(kExpAvg),
                        .second_moment = state.at(kExpAvgSq),
                        .ema = state.at(kEma).values,
                        .decays = placed.tensor.is_matrix,
                        .first_index = first + blocks.begin - flat.begin});
  }
}

kernels::ExactSum Optimizer::SumSquaredGradients() const {
  const tracing::Span span("gradient norm");
  return kernels::SumOfSquares(gradient_shards_);
}

void Optimizer::Step(double learning_rate, double gradient_norm) {
  const tracing::Span span("update");
  const double clip = config_.clip_norm;
  const kernels::AdamWStep step{
      .number = ++steps_,
      .learning_rate = learning_rate,
      .beta1 = config_.beta1,
      .beta2 = config_.beta2,
      .epsilon = config_.epsilon,
      .weight_decay = config_.weight_decay,
      .gradient_scale = clip > 0 ? std::min(1.0, clip / (gradient_norm + 1e-6)) : 1,
      .ema_decay = config_.ema_decay.value_or(0),
  };
  for (size_t i = 0; i < shards_.size(); ++i) {
    updated_[i].rounding_key =
        shards_[i].rounding_key.With(store_.ExpertIn(*shards_[i].tensor)).With(steps_);
  }
  kernels::AdamW(updated_, step);
}

StateView Optimizer::View(const layout::Segment& segment, layout::Range range) const {
  const int64_t first = segment.state_offset + range.begin - segment.owned.begin;
  const auto narrow = [&](const at::Tensor& all) {
    return all.defined() ? all.narrow(0, first, range.size()) : all;
  };
  StateView view{.weights = {ViewOf(store_.weights(), range), narrow(masters_), narrow(residuals_)},
                 .gradient = ViewOf(store_.gradients(), range)};
  for (const auto& [declared, all] : arrays_) {
    if (all.format() == layout::StateFormat::kFp8 && first % kBlockElements != 0) continue;
    view.arrays.push_back({declared, all.Narrow(first, range.size())});
  }
  return view;
}

std::vector<at::Tensor> Optimizer::StateOfSlot(int layer, int slot) const {
  const layout::Segment* const segment = store_.SlotSegment(layer, slot);
  std::vector<at::Tensor> tensors;
  if (segment == nullptr) return tensors;
  StateView state = View(*segment, segment->owned);
  for (const at::Tensor* tensor : state.PersistentTensors()) tensors.push_back(*tensor);
  return tensors;
}

}  // namespace ballast::optim
