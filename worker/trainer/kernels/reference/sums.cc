#include <span>

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros.h>

#include "layout/state_layout.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {

void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out) {
  const at::Tensor sum = at::zeros(out.sizes(), out.options().dtype(at::kFloat));
  for (const at::Tensor& part : parts) sum.add_(part);
  out.copy_(sum);
}

void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total) {
  total.add_(matrix.sum(0, /*keepdim=*/false, at::kFloat));
}

void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table) {
  // An index's rows are summed at its first place in sorted order, and each then writes that sum.
  // Listing the distinct indices would wait for the device.
  const at::Tensor place = at::searchsorted(std::get<0>(indices.sort()), indices);
  const at::Tensor sums = at::zeros(rows.sizes(), rows.options().dtype(at::kFloat));
  sums.index_put_({place}, rows.to(at::kFloat), /*accumulate=*/true);
  table.index_copy_(0, indices,
                    (sums.index_select(0, place) + table.index_select(0, indices)).type_as(table));
}

// This is `ExactSum::Add` in tensors, so that only the words of the sum leave the device.
at::Tensor SumOfSquares(std::span<const at::Tensor> vectors) {
  constexpr int64_t kLeadingOne = int64_t{1} << kFractionBits;
  at::Tensor words = at::zeros({ExactSum::kWords}, vectors.front().options().dtype(at::kLong));
  for (const at::Tensor& values : vectors) {
    const at::Tensor norms = at::linalg_vector_norm(values.view({-1, layout::kBlockElements}), 2, 1,
                                                    /*keepdim=*/false, at::kFloat);
    const at::Tensor bits = norms.square().view(at::kInt).to(at::kLong);
    const at::Tensor exponents = bits.bitwise_right_shift(kFractionBits) & 0xFF;
    words.index_add_(0, exponents.clamp_min(1),
                     (bits & (kLeadingOne - 1)) + (exponents > 0) * kLeadingOne);
  }
  return words;
}

}  // namespace ballast::kernels::reference
