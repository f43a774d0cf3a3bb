#include "worker/trainer/kernels/args/master_weights.h"

#include <utility>

#include <ATen/TensorOperators.h>

namespace ballast::kernels {

// Narrowing an integer tensor keeps the low bits, which makes these sums wrap around as 32-bit ones
// do.
std::pair<at::Tensor, at::Tensor> SplitMaster(const at::Tensor& master) {
  const at::Tensor bits = master.view(at::kInt).to(at::kLong) + int64_t{kBf16HalfUlp};
  return {bits.bitwise_right_shift(16).to(at::kShort).view(at::kBFloat16), bits.to(at::kShort)};
}

at::Tensor JoinMaster(const at::Tensor& weight, const at::Tensor& residual) {
  const at::Tensor high = weight.view(at::kShort).to(at::kLong) * 0x10000;
  return (high + (residual.to(at::kLong) & 0xFFFF) - int64_t{kBf16HalfUlp})
      .to(at::kInt)
      .view(at::kFloat);
}

at::Tensor MasterWeights::Read() const {
  if (residual.defined()) return JoinMaster(weight, residual.to(weight.device()));
  return master.defined() ? master : weight;
}

void MasterWeights::Write(const at::Tensor& masters) const {
  if (weight.scalar_type() == at::kFloat) {
    weight.copy_(masters);
    return;
  }
  const auto [high, low] = SplitMaster(masters);
  weight.copy_(high);
  residual.defined() ? residual.copy_(low) : master.copy_(masters);
}

}  // namespace ballast::kernels
