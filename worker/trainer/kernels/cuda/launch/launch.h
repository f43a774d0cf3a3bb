#pragma once

#include "worker/trainer/kernels/cuda/bodies/kernel.h"

namespace ballast::kernels::cuda {

// Queues a kernel on the current GPU's default stream. Its grid must not be empty.
void LaunchOnGpu(const Kernel& kernel);

}  // namespace ballast::kernels::cuda
