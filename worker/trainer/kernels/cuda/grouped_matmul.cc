#include <ATen/ops/_grouped_mm.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"

namespace ballast::kernels::cuda {
namespace {

// The operator wants its matrices, and their rows or columns, at multiples of 16 bytes.
bool SuitsGroupedMm(const at::Tensor& operand) {
  constexpr int64_t kMultiple = 8;
  if (operand.scalar_type() != at::kBFloat16 || operand.storage_offset() % kMultiple != 0)
    return false;
  for (int64_t dim = 0; dim < operand.dim(); ++dim) {
    if (operand.stride(dim) != 1 && operand.stride(dim) % kMultiple != 0) return false;
    if (dim > 0 && operand.size(dim) % kMultiple != 0) return false;
  }
  return true;
}

}  // namespace

bool CanGroup(const at::Tensor& rows, const at::Tensor& other, const RowGroups& groups) {
  constexpr int64_t kTooManyGroups = 1024;
  return rows.size(0) > 0 && groups.size() < kTooManyGroups && SuitsGroupedMm(rows) &&
         SuitsGroupedMm(other) && IsHopperClass(rows.device());
}

at::Tensor GroupedMatmul(const at::Tensor& rows, const at::Tensor& weights,
                         const RowGroups& groups) {
  return at::_grouped_mm(rows, weights, groups.ends());
}

// The operator cannot accumulate, so each micro-batch's term is rounded to bf16 before it is added.
void AddGroupedWeightGradient(const at::Tensor& left, const at::Tensor& right,
                              const RowGroups& groups, const at::Tensor& out) {
  const at::Tensor terms = at::_grouped_mm(left.t(), right, groups.ends());
  const Matrix totals = RowsOf(Addressable(out.view({groups.size(), -1})));
  Launch(out.device(), AddToGroupsKernel{{totals.rows, totals.columns},
                                         DevicePointer<int32_t>(groups.ends()),
                                         DeviceArray(terms),
                                         totals.start,
                                         totals.row_stride});
}

}  // namespace ballast::kernels::cuda
