#include <ATen/ops/empty.h>

#include <vector>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels::cpu {

at::Tensor Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights) {
  const int64_t top_k = row_of.size(1);
  const int64_t width = rows.size(1);
  at::Tensor output = at::empty({row_of.size(0), width}, rows.options());
  const Array x = ArrayOf(rows);
  const Array y = ArrayOf(output);
  const auto row = row_of.accessor<int64_t, 2>();
  const auto* const factors = static_cast<const float*>(ArrayOf(weights).data);
  ParallelRanges(row_of.size(0), top_k * width, [&](int64_t begin, int64_t end) {
    std::vector<Array> parts(top_k);
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t j = 0; j < top_k; ++j) parts[j] = x + row[token][j] * width;
      simd::WeightedSum(parts, factors != nullptr ? factors + token * top_k : nullptr,
                        y + token * width, width);
    }
  });
  return output;
}

CombineGradients CombineBackward(const at::Tensor& rows, const at::Tensor& row_of,
                                 const at::Tensor& weights, const at::Tensor& output_gradient) {
  CombineGradients gradients{at::empty(rows.sizes(), rows.options()),
                             at::empty(weights.sizes(), weights.options())};
  const int64_t top_k = row_of.size(1);
  const int64_t width = rows.size(1);
  const Array x = ArrayOf(rows);
  const Array dx = ArrayOf(gradients.rows);
  const Array dy = ArrayOf(output_gradient);
  const auto row = row_of.accessor<int64_t, 2>();
  const auto factor = weights.accessor<float, 2>();
  auto d_factor = gradients.weights.accessor<float, 2>();
  ForEachRow(row_of.size(0), top_k * width, [&](int64_t token) {
    const Array gradient = dy + token * width;
    for (int64_t j = 0; j < top_k; ++j) {
      const int64_t start = row[token][j] * width;
      simd::WeightedSum({&gradient, 1}, &factor[token][j], dx + start, width);
      d_factor[token][j] = simd::Dot(gradient, x + start, width);
    }
  });
  return gradients;
}

}  // namespace ballast::kernels::cpu
