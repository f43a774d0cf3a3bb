#include "worker/trainer/kernels/cuda/launch/kernels.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::cuda {

void AdamW(const AdamWTensors& tensors, const AdamWConstants& constants) {
  const at::Tensor& weight = tensors.weights.weight;
  if (weight.is_cuda()) {
    LaunchAdamW(ArraysOf(tensors), constants, weight.numel());
  } else {
    reference::AdamW(tensors, constants);
  }
}

}  // namespace ballast::kernels::cuda
