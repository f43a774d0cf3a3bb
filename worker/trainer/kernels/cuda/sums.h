#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/cuda/bodies/norm.h"

namespace ballast::kernels::cuda {

// Adds to `total` the column sums of `matrix`, whose rows are as long as `total`. With a norm's
// input and moments, each value is first multiplied by the normalized input.
void AddWeightedColumnSums(const at::Tensor& matrix, const at::Tensor& norm_input,
                           const RowMoments* moments_by_row, const at::Tensor& total);

}  // namespace ballast::kernels::cuda
