#include "worker/trainer/kernels/adamw.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/adamw.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"
#include "worker/trainer/kernels/random.h"

namespace ballast::kernels {
namespace {

using layout::kBlock;

void PlainAdamW(const AdamWTensors& tensors, const AdamWConstants& c) {
  const at::Tensor gradient = tensors.gradient.to(at::kFloat) * c.gradient_scale;
  const at::Tensor first = tensors.first_moment.Read() * c.beta1 + gradient * c.one_minus_beta1;
  const at::Tensor second =
      tensors.second_moment.Read() * c.beta2 + gradient.square() * c.one_minus_beta2;
  const at::Tensor denominator = second.sqrt() * c.inverse_root_correction2 + c.epsilon;
  const at::Tensor master = MastersOf(tensors) * c.weight_kept - first / denominator * c.step_size;
  const at::Tensor noise =
      RandomWords(c.rounding_key, c.first_index, first.numel(), first.device());
  tensors.first_moment.Write(first, noise);
  tensors.second_moment.Write(second, MixWords(noise));
  if (tensors.ema.defined()) tensors.ema.mul_(c.ema_decay).add_(master * c.one_minus_ema_decay);
  SetMasters(tensors, master);
}

template <typename Element>
Element* DataOrNull(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<Element*>(tensor.data_ptr()) : nullptr;
}

}  // namespace

AdamWConstants ConstantsOf(const AdamWStep& step) {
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
      .weight_kept = narrow(1 - step.learning_rate * step.weight_decay),
      .ema_decay = narrow(ema_decay),
      .one_minus_ema_decay = narrow(1 - ema_decay),
      .rounding_key = step.rounding_key,
      .first_index = step.first_index,
  };
}

AdamWArrays ArraysOf(const AdamWTensors& tensors) {
  return {.weight = ArrayOf(tensors.weight),
          .gradient = ArrayOf(tensors.gradient),
          .master = DataOrNull<float>(tensors.master),
          .residual = DataOrNull<uint16_t>(tensors.residual),
          .first_moment = tensors.first_moment.Arrays(),
          .second_moment = tensors.second_moment.Arrays(),
          .ema = DataOrNull<float>(tensors.ema)};
}

void AdamW(const AdamWTensors& tensors, const AdamWStep& step) {
  const AdamWConstants constants = ConstantsOf(step);
  if (UsesCudaBackend(tensors.weight) && tensors.weight.is_cuda()) {
    cuda::AdamW(ArraysOf(tensors), constants, tensors.weight.numel());
    return;
  }
  if (!UsesCpuBackend(tensors.weight)) {
    PlainAdamW(tensors, constants);
    return;
  }
  const AdamWArrays arrays = ArraysOf(tensors);
  const int64_t count = tensors.weight.numel();
  ParallelRanges(layout::CeilDiv(count, kBlock), kBlock, [&](int64_t begin, int64_t end) {
    cpu::AdamW(arrays, constants, begin * kBlock, std::min(end * kBlock, count));
  });
}

// Narrowing an integer tensor keeps the low bits, which gives these their wrap-around.
std::pair<at::Tensor, at::Tensor> SplitMaster(const at::Tensor& master) {
  const at::Tensor bits = master.view(at::kInt).to(at::kLong) + int64_t{kHalfStep};
  return {bits.bitwise_right_shift(16).to(at::kShort).view(at::kBFloat16), bits.to(at::kShort)};
}

at::Tensor JoinMaster(const at::Tensor& weight, const at::Tensor& residual) {
  const at::Tensor high = weight.view(at::kShort).to(at::kLong) * 0x10000;
  return (high + (residual.to(at::kLong) & 0xFFFF) - int64_t{kHalfStep})
      .to(at::kInt)
      .view(at::kFloat);
}

at::Tensor MastersOf(const AdamWTensors& tensors) {
  if (tensors.residual.defined()) return JoinMaster(tensors.weight, tensors.residual);
  return tensors.master.defined() ? tensors.master : tensors.weight;
}

void SetMasters(const AdamWTensors& tensors, const at::Tensor& masters) {
  if (tensors.weight.scalar_type() == at::kFloat) {
    tensors.weight.copy_(masters);
    return;
  }
  const auto [weight, residual] = SplitMaster(masters);
  tensors.weight.copy_(weight);
  tensors.residual.defined() ? tensors.residual.copy_(residual) : tensors.master.copy_(masters);
}

}  // namespace ballast::kernels
