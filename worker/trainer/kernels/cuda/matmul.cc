#include <ATen/ops/addmm.h>

#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::cuda {

void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into) {
  const at::ScalarType type = left.scalar_type();
  if (right.scalar_type() != type || (type == at::kFloat && out.scalar_type() != type)) {
    reference::Matmul(left, right, out, into);
    return;
  }
  // cuBLAS accumulates in fp32, and adds to an fp32 output without rounding in between.
  const int beta = into == Into::kAdd ? 1 : 0;
  if (out.scalar_type() == type) {
    out.addmm_(left, right, beta, /*alpha=*/1);
  } else {
    at::Tensor result = out;  // The operator takes a mutable handle.
    at::addmm_out(result, out, left, right, at::kFloat, beta, /*alpha=*/1);
  }
}

}  // namespace ballast::kernels::cuda
