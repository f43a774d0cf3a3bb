#include <ATen/ops/empty.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"

namespace ballast::kernels::cuda {
namespace {

TokenRows TokenRowsOf(const at::Tensor& tokens, const at::Tensor& rows, const at::Tensor& row_of,
                      const at::Tensor& weights) {
  return {RowsOf(Addressable(tokens)), RowsOf(Addressable(rows)), DevicePointer<int64_t>(row_of),
          row_of.size(1), DevicePointer<float>(weights)};
}

}  // namespace

at::Tensor TopK(const at::Tensor& scores, int64_t k) {
  at::Tensor columns = at::empty({scores.size(0), k}, scores.options().dtype(at::kLong));
  Launch(scores.device(), TopKKernel{DevicePointer<float>(scores), scores.size(0), scores.size(1),
                                     k, DevicePointer<int64_t>(columns)});
  return columns;
}

Permutation SortByGroup(const at::Tensor& keys, int64_t groups) {
  const at::Tensor row_of = at::empty(keys.sizes(), keys.options());
  const at::Tensor ends = at::empty({groups}, keys.options().dtype(at::kInt));
  Launch(keys.device(),
         SortByGroupKernel{DevicePointer<int64_t>(keys), keys.numel(), groups,
                           DevicePointer<int64_t>(row_of), DevicePointer<int32_t>(ends)});
  return {row_of, RowGroups(ends)};
}

void Permute(const at::Tensor& tokens, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& rows) {
  Launch(tokens.device(), PermuteKernel{TokenRowsOf(tokens, rows, row_of, weights)});
}

void Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& tokens) {
  Launch(tokens.device(), CombineKernel{TokenRowsOf(tokens, rows, row_of, weights)});
}

at::Tensor RowDots(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& tokens) {
  at::Tensor dots = at::empty(row_of.sizes(), row_of.options().dtype(at::kFloat));
  Launch(tokens.device(),
         RowDotsKernel{TokenRowsOf(tokens, rows, row_of, {}), DevicePointer<float>(dots)});
  return dots;
}

}  // namespace ballast::kernels::cuda
