#include "worker/trainer/kernels/norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

#include "layout/range.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels {
namespace {

// Rows are summed in groups of a fixed size, so the weight's gradient does not depend on threads.
constexpr int64_t kRowsPerPartialSum = 64;

bool IsCentered(const NormSpec& spec) { return spec.kind == layout::NormKind::kLayerNorm; }

// The normalized rows in fp32, and the factor that scaled each.
std::pair<at::Tensor, at::Tensor> PlainUnitRows(const NormSpec& spec, const at::Tensor& input,
                                                int64_t width) {
  at::Tensor rows = input.view({-1, width}).to(at::kFloat);
  if (IsCentered(spec)) rows = rows - rows.mean(1, true);
  const at::Tensor factor = (rows.square().mean(1, true) + spec.epsilon).rsqrt();
  return {rows * factor, factor};
}

cpu::NormRow FirstRow(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight) {
  return {ArrayOf(input), ArrayOf(weight), weight.numel(), static_cast<float>(spec.epsilon),
          IsCentered(spec)};
}

cpu::NormRow RowAt(cpu::NormRow first, int64_t row) {
  first.input = first.input + row * first.width;
  return first;
}

}  // namespace

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias) {
  const tracing::Span span("norm");
  const int64_t width = weight.numel();
  if (!UsesCpuBackend(input)) {
    const at::Tensor scaled = PlainUnitRows(spec, input, width).first * weight;
    return (bias.defined() ? scaled + bias : scaled).type_as(input).view(input.sizes());
  }
  at::Tensor output = at::empty(input.sizes(), input.options());
  const cpu::NormRow first = FirstRow(spec, input, weight);
  const cpu::Array shift = ArrayOf(bias);
  const cpu::Array y = ArrayOf(output);
  ForEachRow(input.numel() / width, width,
             [&](int64_t row) { cpu::Normalize(RowAt(first, row), shift, y + row * width); });
  return output;
}

at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient) {
  const tracing::Span span("norm backward");
  const int64_t width = weight.numel();
  if (!UsesCpuBackend(input)) {
    const auto [unit, factor] = PlainUnitRows(spec, input, width);
    const at::Tensor gradient = output_gradient.view({-1, width}).to(at::kFloat);
    weight_gradient.add_((gradient * unit).sum(0));
    if (bias_gradient.defined()) bias_gradient.add_(gradient.sum(0));
    const at::Tensor weighted = gradient * weight;
    at::Tensor result = weighted - unit * (weighted * unit).mean(1, true);
    if (IsCentered(spec)) result = result - weighted.mean(1, true);
    return (result * factor).type_as(input).view(input.sizes());
  }
  const int64_t rows = input.numel() / width;
  const int64_t groups = layout::CeilDiv(rows, kRowsPerPartialSum);
  const bool biased = bias_gradient.defined();
  at::Tensor input_gradient = at::empty(input.sizes(), input.options());
  const at::Tensor partial = at::zeros({biased ? 2 : 1, groups, width}, at::kFloat);
  auto* const weight_sums = partial.data_ptr<float>();
  float* const bias_sums = weight_sums + groups * width;
  const cpu::NormRow first = FirstRow(spec, input, weight);
  const cpu::Array dy = ArrayOf(output_gradient);
  const cpu::Array dx = ArrayOf(input_gradient);
  ForEachRow(groups, kRowsPerPartialSum * width, [&](int64_t group) {
    const int64_t end = std::min(rows, (group + 1) * kRowsPerPartialSum);
    for (int64_t row = group * kRowsPerPartialSum; row < end; ++row) {
      cpu::NormalizeBackward(RowAt(first, row), dy + row * width, dx + row * width,
                             weight_sums + group * width,
                             biased ? bias_sums + group * width : nullptr);
    }
  });
  weight_gradient.add_(partial[0].sum(0));
  if (biased) bias_gradient.add_(partial[1].sum(0));
  return input_gradient;
}

}  // namespace ballast::kernels
