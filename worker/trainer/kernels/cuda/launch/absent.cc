#include <cstdint>
#include <stdexcept>

#include "worker/trainer/kernels/cuda/launch/kernels.h"
#include "worker/trainer/kernels/cuda/launch/launch.h"

namespace ballast::kernels::cuda {

Gpus FindGpus() {
  return {{},
          "This trainer was built without CUDA. Use the GPU image, or build it with "
          "scripts/build-cuda."};
}

int CurrentComputeCapability() { throw std::logic_error(FindGpus().why_none); }

void* AllocatePinned(int64_t /*bytes*/) { throw std::logic_error(FindGpus().why_none); }

void FreePinned(void* /*memory*/) {}

void LaunchOnGpu(const Kernel& /*kernel*/) { throw std::logic_error(FindGpus().why_none); }

}  // namespace ballast::kernels::cuda
