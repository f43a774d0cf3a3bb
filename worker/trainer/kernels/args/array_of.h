#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/arrays/array.h"
#include "worker/trainer/kernels/arrays/matrix.h"

namespace ballast::kernels {

// Returns the memory of a contiguous fp32 or bf16 tensor, or a null array for an undefined one.
Array ArrayOf(const at::Tensor& tensor);

// Returns the memory of an fp32 or bf16 matrix. One of its two strides must be 1.
Matrix MatrixOf(const at::Tensor& matrix);

// The same, for a matrix whose rows are contiguous.
Matrix RowsOf(const at::Tensor& matrix);

}  // namespace ballast::kernels
