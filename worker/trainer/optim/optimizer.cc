#include "worker/trainer/optim/optimizer.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "worker/trainer/base/progress.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::optim {

using kernels::StateTensor;
using layout::kBlock;
using params::ViewOf;

Optimizer::Optimizer(const params::ParameterStore& store, const OptimizerConfig& config)
    : store_(store), config_(config) {
  const layout::StateLayout& layout = store.layout();
  const auto zeros = [&](at::ScalarType type) {
    return at::zeros({layout.owned_elements}, store.weights().options().dtype(type));
  };
  const at::Device device = store.weights().device();
  first_moments_ = StateTensor::Zeros(config.first_moment, layout.owned_elements, true, device);
  second_moments_ = StateTensor::Zeros(config.second_moment, layout.owned_elements, false, device);
  if (config.ema_decay) averages_ = zeros(at::kFloat);
  if (store.weights().scalar_type() == at::kBFloat16) {
    if (config.residual_masters) {
      residuals_ = zeros(at::kShort).fill_(kernels::kExactResidual);
    } else {
      masters_ = zeros(at::kFloat);
    }
  }
  for (const layout::PlacedTensor& placed : layout.tensors) AddParts(placed);
  for (const layout::Segment& segment : layout.segments) {
    gradient_shards_.push_back(Slice(store.gradients(), segment.shard));
  }
}

// A block belongs to the piece in which it begins, so no cut into shards changes its random
// numbers.
void Optimizer::AddParts(const layout::PlacedTensor& placed) {
  const layout::Segment& segment = store_.layout().segments[placed.segment];
  const layout::Range owned = layout::Intersect(placed.range, segment.owned);
  layout::Range flat{0, placed.range.begin};
  for (const layout::Subtensor& subtensor : placed.tensor.subtensors) {
    flat = {flat.end, flat.end + subtensor.size()};
    const layout::Range blocks = layout::Intersect(
        owned, {layout::RoundUp(flat.begin, kBlock), layout::RoundUp(flat.end, kBlock)});
    if (blocks.empty()) continue;
    const kernels::AdamWTensors tensors = View(segment, blocks);
    for (const at::Tensor& copy : {tensors.master, tensors.ema}) {
      if (copy.defined()) copy.copy_(tensors.weight);
    }
    // Boxes are numbered one after another, so that a box of columns is one call and not one a row.
    const int64_t first = subtensor.rows.begin * subtensor.logical_columns +
                          subtensor.columns.begin * subtensor.rows.size();
    parts_.push_back({tensors, &placed.tensor, config_.rounding_key.With(subtensor.name),
                      first + blocks.begin - flat.begin});
  }
}

kernels::ExactSum Optimizer::SumSquaredGradients() const {
  const tracing::Span span("gradient norm");
  return kernels::SumOfSquares(gradient_shards_);
}

void Optimizer::Step(double learning_rate, double gradient_norm) {
  const tracing::Span span("update");
  const double clip = config_.clip_norm;
  kernels::AdamWStep step{
      .number = ++steps_,
      .learning_rate = learning_rate,
      .beta1 = config_.beta1,
      .beta2 = config_.beta2,
      .epsilon = config_.epsilon,
      .gradient_scale = clip > 0 ? std::min(1.0, clip / (gradient_norm + 1e-6)) : 1,
      .ema_decay = config_.ema_decay.value_or(0),
  };
  for (const Part& part : parts_) {
    step.weight_decay = part.local->is_matrix ? config_.weight_decay : 0;
    step.rounding_key = part.key.With(store_.ExpertIn(*part.local)).With(steps_);
    step.first_index = part.first_index;
    kernels::AdamW(part.tensors, step);
    progress::Note();
  }
}

kernels::AdamWTensors Optimizer::View(const layout::Segment& segment, layout::Range range) const {
  const int64_t first = segment.state_offset + range.begin - segment.owned.begin;
  const auto state = [&](const at::Tensor& array) {
    return array.defined() ? array.narrow(0, first, range.size()) : array;
  };
  const auto moment = [&](const StateTensor& all) {
    const bool inside_block = all.format() == layout::StateFormat::kFp8 && first % kBlock != 0;
    return inside_block ? StateTensor{} : all.Narrow(first, range.size());
  };
  return {.weight = Slice(store_.weights(), range),
          .gradient = Slice(store_.gradients(), range),
          .master = state(masters_),
          .residual = state(residuals_),
          .first_moment = moment(first_moments_),
          .second_moment = moment(second_moments_),
          .ema = state(averages_)};
}

std::vector<at::Tensor> Optimizer::LastingArrays(const layout::Segment& segment) const {
  const kernels::AdamWTensors view = View(segment, segment.owned);
  std::vector<at::Tensor> arrays{view.weight,
                                 view.master,
                                 view.residual,
                                 view.first_moment.values,
                                 view.first_moment.bases,
                                 view.second_moment.values,
                                 view.second_moment.bases,
                                 view.ema};
  std::erase_if(arrays, [](const at::Tensor& array) { return !array.defined(); });
  return arrays;
}

int64_t Optimizer::LastingBytesOfExpert(int layer) const {
  int64_t bytes = 0;
  for (const at::Tensor& array : LastingArrays(store_.SlotSegment(layer, 0)))
    bytes += array.nbytes();
  return bytes;
}

}  // namespace ballast::optim
