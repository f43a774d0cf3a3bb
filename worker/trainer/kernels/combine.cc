#include "worker/trainer/kernels/combine.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <vector>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels {
namespace {

// [tokens, top_k, width] in fp32.
at::Tensor PlainChosen(const at::Tensor& rows, const at::Tensor& row_of) {
  return rows.index_select(0, row_of.flatten()).unflatten(0, row_of.sizes()).to(at::kFloat);
}

}  // namespace

at::Tensor Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights) {
  const tracing::Span span("combine");
  if (!UsesCpuBackend(rows)) {
    const at::Tensor chosen = PlainChosen(rows, row_of);
    return (weights.defined() ? chosen * weights.unsqueeze(2) : chosen).sum(1).type_as(rows);
  }
  const int64_t top_k = row_of.size(1);
  const int64_t width = rows.size(1);
  at::Tensor output = at::empty({row_of.size(0), width}, rows.options());
  const cpu::Array x = ArrayOf(rows);
  const cpu::Array y = ArrayOf(output);
  const auto row = row_of.accessor<int64_t, 2>();
  const auto* const factors = static_cast<const float*>(ArrayOf(weights).data);
  ParallelRanges(row_of.size(0), top_k * width, [&](int64_t begin, int64_t end) {
    std::vector<cpu::Array> parts(top_k);
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t j = 0; j < top_k; ++j) parts[j] = x + row[token][j] * width;
      cpu::WeightedSum(parts, factors != nullptr ? factors + token * top_k : nullptr,
                       y + token * width, width);
    }
  });
  return output;
}

CombineGradients CombineBackward(const at::Tensor& rows, const at::Tensor& row_of,
                                 const at::Tensor& weights, const at::Tensor& output_gradient) {
  const tracing::Span span("combine backward");
  CombineGradients gradients{at::empty(rows.sizes(), rows.options()),
                             at::empty(weights.sizes(), weights.options())};
  if (!UsesCpuBackend(rows)) {
    const at::Tensor gradient = output_gradient.to(at::kFloat).unsqueeze(1);
    gradients.rows.index_copy_(0, row_of.flatten(),
                               (gradient * weights.unsqueeze(2)).flatten(0, 1).type_as(rows));
    gradients.weights.copy_((gradient * PlainChosen(rows, row_of)).sum(2));
    return gradients;
  }
  const int64_t top_k = row_of.size(1);
  const int64_t width = rows.size(1);
  const cpu::Array x = ArrayOf(rows);
  const cpu::Array dx = ArrayOf(gradients.rows);
  const cpu::Array dy = ArrayOf(output_gradient);
  const auto row = row_of.accessor<int64_t, 2>();
  const auto factor = weights.accessor<float, 2>();
  auto d_factor = gradients.weights.accessor<float, 2>();
  ForEachRow(row_of.size(0), top_k * width, [&](int64_t token) {
    const cpu::Array gradient = dy + token * width;
    for (int64_t j = 0; j < top_k; ++j) {
      const int64_t start = row[token][j] * width;
      cpu::WeightedSum({&gradient, 1}, &factor[token][j], dx + start, width);
      d_factor[token][j] = cpu::Dot(gradient, x + start, width);
    }
  });
  return gradients;
}

}  // namespace ballast::kernels
