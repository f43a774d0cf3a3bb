#include "worker/trainer/kernels/adamw.h"

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

void AdamW(const AdamWTensors& tensors, const AdamWStep& step) {
  const AdamWConstants constants = ConstantsOf(step);
  if (UsesCpuBackend(tensors.weights.weight)) {
    cpu::AdamW(tensors, constants);
  } else if (UsesCudaBackend(tensors.weights.weight)) {
    cuda::AdamW(tensors, constants);
  } else {
    reference::AdamW(tensors, constants);
  }
}

}  // namespace ballast::kernels
