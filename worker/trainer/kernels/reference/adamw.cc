#include <algorithm>

#include <ATen/TensorOperators.h>

#include "worker/trainer/base/progress.h"
#include "worker/trainer/kernels/reference/ops.h"
#include "worker/trainer/kernels/reference/random.h"

namespace ballast::kernels::reference {
namespace {

void UpdateTensor(const AdamWTensors& tensors, const AdamWConstants& constants) {
  const at::Tensor gradient = tensors.gradient.to(at::kFloat) * constants.gradient_scale;
  const at::Tensor first =
      tensors.first_moment.Read() * constants.beta1 + gradient * constants.one_minus_beta1;
  const at::Tensor second = tensors.second_moment.Read() * constants.beta2 +
                            gradient.square() * constants.one_minus_beta2;
  const at::Tensor denominator =
      second.sqrt() * constants.inverse_root_correction2 + constants.epsilon;
  const at::Tensor master =
      tensors.weights.Read() * constants.weight_kept - first / denominator * constants.step_size;
  const at::Tensor noise =
      RandomWords(constants.rounding_key, constants.first_index, first.numel(), first.device());
  tensors.first_moment.Write(first, noise);
  tensors.second_moment.Write(second, MixWords(noise));
  if (tensors.ema.defined())
    tensors.ema.mul_(constants.ema_decay).add_(master * constants.one_minus_ema_decay);
  tensors.weights.Write(master);
}

}  // namespace

void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step) {
  // The temporaries take about 80 bytes for each element.
  constexpr int64_t kElementsAtOnce = 4 << 20;
  for (const AdamWTensors& own : tensors) {
    for (int64_t begin = 0; begin < own.gradient.numel(); begin += kElementsAtOnce) {
      const AdamWTensors piece =
          own.Narrow(begin, std::min(kElementsAtOnce, own.gradient.numel() - begin));
      UpdateTensor(piece, ConstantsOf(piece, step));
      progress::Note();
    }
  }
}

}  // namespace ballast::kernels::reference
