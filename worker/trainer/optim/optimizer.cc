#include "worker/trainer/optim/optimizer.h"

#include <algorithm>

#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::optim {

using model::Slice;

Optimizer::Optimizer(const model::ParameterStore& store, const OptimizerConfig& config)
    : store_(store), config_(config) {
  const layout::StateLayout& layout = store.layout();
  const auto zeros = [&](at::ScalarType type) {
    return kernels::Zeros({layout.owned_elements}, store.weights().options().dtype(type));
  };
  first_moments_ = zeros(at::kFloat);
  second_moments_ = zeros(at::kFloat);
  if (store.weights().scalar_type() == at::kBFloat16) {
    if (config.residual_masters) {
      residuals_ = zeros(at::kShort).fill_(kernels::kExactResidual);
    } else {
      masters_ = zeros(at::kFloat);
    }
  }
  for (const layout::PlacedTensor& placed : layout.tensors) {
    const layout::Segment& segment = layout.segments[placed.segment];
    const layout::Range owned = layout::Intersect(placed.range, segment.owned);
    if (owned.empty()) continue;
    const kernels::AdamWTensors tensors = View(segment, owned);
    if (tensors.master.defined()) tensors.master.copy_(tensors.weight);
    parts_.push_back({tensors, placed.tensor.is_matrix});
  }
}

kernels::ExactSum Optimizer::SumSquaredGradients() const {
  kernels::ExactSum sum;
  for (const layout::Segment& segment : store_.layout().segments) {
    kernels::AddSquares(Slice(store_.gradients(), segment.shard), sum);
  }
  return sum;
}

void Optimizer::Step(double learning_rate, double gradient_norm) {
  const double clip = config_.clip_norm;
  kernels::AdamWStep step{
      .number = ++steps_,
      .learning_rate = learning_rate,
      .beta1 = config_.beta1,
      .beta2 = config_.beta2,
      .epsilon = config_.epsilon,
      .gradient_scale = clip > 0 ? std::min(1.0, clip / (gradient_norm + 1e-6)) : 1,
  };
  for (const Part& part : parts_) {
    step.weight_decay = part.decays ? config_.weight_decay : 0;
    kernels::AdamW(part.tensors, step);
  }
}

kernels::AdamWTensors Optimizer::View(const layout::Segment& segment, layout::Range range) const {
  const int64_t first = segment.state_offset + range.begin - segment.owned.begin;
  const auto state = [&](const at::Tensor& array) {
    return array.defined() ? array.narrow(0, first, range.size()) : array;
  };
  return {.weight = Slice(store_.weights(), range),
          .gradient = Slice(store_.gradients(), range),
          .master = state(masters_),
          .residual = state(residuals_),
          .first_moment = state(first_moments_),
          .second_moment = state(second_moments_)};
}

std::vector<at::Tensor> Optimizer::LastingArrays(const layout::Segment& segment) const {
  const kernels::AdamWTensors view = View(segment, segment.owned);
  std::vector<at::Tensor> arrays{view.weight, view.master, view.residual, view.first_moment,
                                 view.second_moment};
  std::erase_if(arrays, [](const at::Tensor& array) { return !array.defined(); });
  return arrays;
}

}  // namespace ballast::optim
