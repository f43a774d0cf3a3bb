#pragma once

#include <ATen/core/Tensor.h>

namespace ballast::kernels {

// How the CPU multiplies two bf16 matrices. All sum exact products in fp32.
enum class Bf16Products {
  kWidened,  // As fp32 ones. Without bf16 instructions, libtorch is many times slower.
  kPaired,   // Two at a time, with AVX-512's bf16 instruction.
  kLibrary,  // By oneDNN, which can use AMX. It rounds each result to bf16.
};

// The default suits the CPU at hand, but each works on any. Not to be changed while a product runs.
Bf16Products CurrentBf16Products();
void SetBf16Products(Bf16Products method);

// The type in which products of `operand` come out, and go into the next, at no extra cost.
at::ScalarType ProductType(const at::Tensor& operand);

enum class Into { kReplace, kAdd };

// out = left x right, or out += left x right. Each of the three is fp32 or bf16, and an fp32
// operand is never narrowed. The operands may be transposed views.
// On the CPU, the result depends on the values, shapes and thread count alone.
void Multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into);

at::Tensor Multiply(const at::Tensor& left, const at::Tensor& right, at::ScalarType type);

}  // namespace ballast::kernels
