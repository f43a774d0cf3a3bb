#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/matmul.h"

namespace ballast::kernels {

// Returns the cheapest dtype for a result that feeds another matmul. That is fp32 where the CPU
// converts bf16 operands to fp32 anyway, and otherwise the dtype of `operand`.
at::ScalarType MatmulOutputType(const at::Tensor& operand);

// Computes out = left x right, or out += left x right. Each of the three is fp32 or bf16, and an
// fp32 operand is never narrowed. The operands may be transposed views. On the CPU, the result
// depends on the values, shapes and thread count alone.
void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into);

// Returns left x right in a new tensor of the given type.
at::Tensor Matmul(const at::Tensor& left, const at::Tensor& right, at::ScalarType type);

}  // namespace ballast::kernels
