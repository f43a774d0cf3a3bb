#include <ATen/TensorOperators.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {

at::Tensor TopK(const at::Tensor& scores, int64_t k) {
  return scores.argsort(/*stable=*/true, 1, /*descending=*/true).narrow(1, 0, k).contiguous();
}

}  // namespace ballast::kernels::reference
