#include "worker/trainer/kernels/adamw.h"

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step) {
  if (tensors.empty()) return;
  Choose(tensors.front().gradient, cpu::AdamW, cuda::AdamW, reference::AdamW)(tensors, step);
}

}  // namespace ballast::kernels
