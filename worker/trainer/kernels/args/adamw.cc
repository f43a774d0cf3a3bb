#include "worker/trainer/kernels/args/adamw.h"

#include <algorithm>
#include <cmath>

#include "worker/trainer/kernels/args/array_of.h"

namespace ballast::kernels {
namespace {

template <typename Element>
Element* DataOrNull(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<Element*>(tensor.data_ptr()) : nullptr;
}

}  // namespace

AdamWTensors AdamWTensors::Narrow(int64_t first, int64_t count) const {
  const auto narrow = [&](const at::Tensor& all) {
    return all.defined() ? all.narrow(0, first, count) : all;
  };
  return {{narrow(weights.weight), narrow(weights.master), narrow(weights.residual)},
          narrow(gradient),
          first_moment.Narrow(first, count),
          second_moment.Narrow(first, count),
          narrow(ema),
          decays,
          rounding_key,
          first_index + first};
}

AdamWConstants ConstantsOf(const AdamWTensors& tensors, const AdamWStep& step) {
  const auto number = static_cast<double>(step.number);
  const double ema_decay = std::min(step.ema_decay, (1 + number) / (10 + number));
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return {
      .gradient_scale = narrow(step.gradient_scale),
      .beta1 = narrow(step.beta1),
      .one_minus_beta1 = narrow(1 - step.beta1),
      .beta2 = narrow(step.beta2),
      .one_minus_beta2 = narrow(1 - step.beta2),
      .inverse_root_correction2 = narrow(1 / std::sqrt(1 - std::pow(step.beta2, number))),
      .epsilon = narrow(step.epsilon),
      .step_size = narrow(step.learning_rate / (1 - std::pow(step.beta1, number))),
      .weight_kept = tensors.decays ? narrow(1 - step.learning_rate * step.weight_decay) : 1,
      .ema_decay = narrow(ema_decay),
      .one_minus_ema_decay = narrow(1 - ema_decay),
      .rounding_key = tensors.rounding_key,
      .first_index = tensors.first_index,
  };
}

AdamWArrays ArraysOf(const AdamWTensors& tensors) {
  return {.weight = ArrayOf(tensors.weights.weight),
          .gradient = ArrayOf(tensors.gradient),
          .master = DataOrNull<float>(tensors.weights.master),
          .residual = DataOrNull<uint16_t>(tensors.weights.residual),
          .first_moment = tensors.first_moment.Arrays(),
          .second_moment = tensors.second_moment.Arrays(),
          .ema = DataOrNull<float>(tensors.ema)};
}

}  // namespace ballast::kernels
