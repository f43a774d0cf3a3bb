#pragma once

namespace ballast::kernels::cpu {

// How the CPU multiplies two bf16 matrices. Every method accumulates in fp32.
enum class Bf16Matmul {
  kWidened,  // Converts them to fp32. Without bf16 instructions, libtorch is many times slower.
  kPaired,   // Multiplies two values at a time, with AVX-512's bf16 dot product instruction.
  kOneDnn,   // Calls oneDNN, which can use AMX. It rounds each result to bf16.
};

// The default is the fastest on this CPU, but each method works on any. Do not change it while a
// matmul runs.
Bf16Matmul CurrentBf16Matmul();
void SetBf16Matmul(Bf16Matmul method);

}  // namespace ballast::kernels::cpu
