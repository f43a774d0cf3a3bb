#include "worker/trainer/kernels/cuda/sums.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"

namespace ballast::kernels::cuda {

void AddWeightedColumnSums(const at::Tensor& matrix, const at::Tensor& norm_input,
                           const RowMoments* moments_by_row, const at::Tensor& total) {
  const int64_t width = total.numel();
  const int64_t rows = matrix.numel() / width;
  const int64_t runs = layout::CeilDiv(rows, PartialColumnSumsKernel::kRows);
  const at::Tensor sums = at::empty({runs, width}, matrix.options().dtype(at::kFloat));
  Launch(matrix.device(), PartialColumnSumsKernel{{runs, width},
                                                  rows,
                                                  DeviceArray(matrix),
                                                  DeviceArray(norm_input),
                                                  moments_by_row,
                                                  DeviceArray(sums)});
  Launch(matrix.device(), AddColumnSumsKernel{runs, width, DeviceArray(sums), DeviceArray(total)});
}

void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total) {
  AddWeightedColumnSums(matrix, {}, nullptr, total);
}

at::Tensor SumOfSquares(std::span<const at::Tensor> vectors) {
  PartTable<SumOfSquaresKernel::Part> table;
  for (const at::Tensor& values : vectors) table.Add(values.numel(), DeviceArray(values));
  const at::Device device = vectors.front().device();
  at::Tensor words = at::zeros({ExactSum::kWords}, at::dtype(at::kLong).device(device));
  Launch(device, SumOfSquaresKernel{table.OnDevice(device), table.size(), table.tiles(),
                                    DevicePointer<int64_t>(words)});
  return words;
}

}  // namespace ballast::kernels::cuda
