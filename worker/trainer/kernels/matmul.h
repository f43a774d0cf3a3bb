#pragma once

#include <ATen/core/Tensor.h>

namespace ballast::kernels {

// How the CPU multiplies two bf16 matrices. All sum exact products in fp32.
enum class Bf16Matmul {
  kWidened,  // As fp32 ones. Without bf16 instructions, libtorch is many times slower.
  kPaired,   // Two at a time, with AVX-512's bf16 instruction.
  kLibrary,  // By oneDNN, which can use AMX. It rounds each result to bf16.
};

// The default suits the CPU at hand, but each works on any. Not to be changed while a product runs.
Bf16Matmul CurrentBf16Matmul();
void SetBf16Matmul(Bf16Matmul method);

// The type in which products of `operand` come out, and go into the next, at no extra cost.
at::ScalarType MatmulOutputType(const at::Tensor& operand);

enum class Into { kReplace, kAdd };

// out = left x right, or out += left x right. Each of the three is fp32 or bf16, and an fp32
// operand is never narrowed. The operands may be transposed views.
// On the CPU, the result depends on the values, shapes and thread count alone.
void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into);

at::Tensor Matmul(const at::Tensor& left, const at::Tensor& right, at::ScalarType type);

}  // namespace ballast::kernels
