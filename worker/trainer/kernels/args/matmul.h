#pragma once

namespace ballast::kernels {

// Whether a matmul overwrites its output or accumulates into it, like a GEMM's beta of 0 or 1.
enum class Into { kReplace, kAdd };

}  // namespace ballast::kernels
