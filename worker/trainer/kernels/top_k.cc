#include "worker/trainer/kernels/top_k.h"

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor TopK(const at::Tensor& scores, int64_t k) {
  return Choose(scores, cpu::TopK, cuda::TopK, reference::TopK)(scores, k);
}

}  // namespace ballast::kernels
