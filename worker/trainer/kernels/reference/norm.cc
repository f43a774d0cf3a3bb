#include <utility>

#include <ATen/TensorOperators.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {
namespace {

// Returns the normalized rows in fp32, and the factor that scaled each.
std::pair<at::Tensor, at::Tensor> NormalizedRows(const NormSpec& spec, const at::Tensor& input,
                                                 int64_t width) {
  at::Tensor rows = input.view({-1, width}).to(at::kFloat);
  if (spec.centered()) rows = rows - rows.mean(1, true);
  const at::Tensor factor = (rows.square().mean(1, true) + spec.epsilon).rsqrt();
  return {rows * factor, factor};
}

}  // namespace

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias) {
  const int64_t width = weight.numel();
  const at::Tensor scaled = NormalizedRows(spec, input, width).first * weight;
  return (bias.defined() ? scaled + bias : scaled).type_as(input).view(input.sizes());
}

at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient) {
  const int64_t width = weight.numel();
  const auto [unit, factor] = NormalizedRows(spec, input, width);
  const at::Tensor gradient = output_gradient.view({-1, width}).to(at::kFloat);
  if (weight_gradient.defined()) weight_gradient.add_((gradient * unit).sum(0));
  if (bias_gradient.defined()) bias_gradient.add_(gradient.sum(0));
  const at::Tensor weighted = gradient * weight;
  at::Tensor result = weighted - unit * (weighted * unit).mean(1, true);
  if (spec.centered()) result = result - weighted.mean(1, true);
  return (result * factor).type_as(input).view(input.sizes());
}

}  // namespace ballast::kernels::reference
