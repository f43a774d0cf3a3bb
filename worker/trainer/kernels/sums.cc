#include "worker/trainer/kernels/sums.h"

#include <span>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out) {
  UsesCpuBackend(out) ? cpu::SumInOrder(parts, out) : reference::SumInOrder(parts, out);
}

void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total) {
  Choose(matrix, cpu::AddColumnSums, cuda::AddColumnSums, reference::AddColumnSums)(matrix, total);
}

void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table) {
  UsesCpuBackend(rows) ? cpu::AddRowsAt(rows, indices, table)
                       : reference::AddRowsAt(rows, indices, table);
}

at::Tensor SumOfSquares(std::span<const at::Tensor> vectors) {
  return Choose(vectors.front(), cpu::SumOfSquares, cuda::SumOfSquares,
                reference::SumOfSquares)(vectors);
}

ExactSum ReadExactSum(const at::Tensor& words) {
  const at::Tensor on_host = words.cpu();
  ExactSum sum;
  sum.AddWords({on_host.const_data_ptr<int64_t>(), ExactSum::kWords});
  return sum;
}

}  // namespace ballast::kernels
