#include <algorithm>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "layout/range.h"
#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels::cpu {
namespace {

// Rows are summed in groups of a fixed size, so the weight's gradient does not depend on threads.
constexpr int64_t kRowsPerPartialSum = 64;

simd::NormRow FirstNormRow(const NormSpec& spec, const at::Tensor& input,
                           const at::Tensor& weight) {
  return {ArrayOf(input), ArrayOf(weight), weight.numel(), static_cast<float>(spec.epsilon),
          spec.centered()};
}

simd::NormRow NormRowAt(simd::NormRow first, int64_t row) {
  first.input = first.input + row * first.width;
  return first;
}

}  // namespace

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias) {
  const int64_t width = weight.numel();
  at::Tensor output = at::empty(input.sizes(), input.options());
  const simd::NormRow first = FirstNormRow(spec, input, weight);
  const Array shift = ArrayOf(bias);
  const Array y = ArrayOf(output);
  ForEachRow(input.numel() / width, width,
             [&](int64_t row) { simd::Normalize(NormRowAt(first, row), shift, y + row * width); });
  return output;
}

at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient) {
  const int64_t width = weight.numel();
  const int64_t rows = input.numel() / width;
  const int64_t groups = layout::CeilDiv(rows, kRowsPerPartialSum);
  const bool biased = bias_gradient.defined();
  at::Tensor input_gradient = at::empty(input.sizes(), input.options());
  const at::Tensor partial = at::zeros({biased ? 2 : 1, groups, width}, at::kFloat);
  auto* const weight_sums = partial.data_ptr<float>();
  float* const bias_sums = weight_sums + groups * width;
  const simd::NormRow first = FirstNormRow(spec, input, weight);
  const Array dy = ArrayOf(output_gradient);
  const Array dx = ArrayOf(input_gradient);
  ForEachRow(groups, kRowsPerPartialSum * width, [&](int64_t group) {
    const int64_t end = std::min(rows, (group + 1) * kRowsPerPartialSum);
    for (int64_t row = group * kRowsPerPartialSum; row < end; ++row) {
      simd::NormalizeBackward(NormRowAt(first, row), dy + row * width, dx + row * width,
                              weight_sums + group * width,
                              biased ? bias_sums + group * width : nullptr);
    }
  });
  if (weight_gradient.defined()) weight_gradient.add_(partial[0].sum(0));
  if (biased) bias_gradient.add_(partial[1].sum(0));
  return input_gradient;
}

}  // namespace ballast::kernels::cpu
