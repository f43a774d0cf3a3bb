#pragma once

#include <ATen/core/Tensor.h>

namespace ballast::kernels {

// Whether a matmul overwrites its output or accumulates into it, like a GEMM's beta of 0 or 1.
enum class Into { kReplace, kAdd };

struct MatmulOperands {
  at::Tensor left;
  at::Tensor right;
  at::Tensor out;
};

}  // namespace ballast::kernels
