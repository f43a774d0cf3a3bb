#include <stdexcept>

#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast::kernels::cuda {

Gpus FindGpus() {
  return {{},
          "This trainer was built without CUDA. Use the GPU image, or build it with "
          "scripts/build-cuda."};
}

void LaunchAdamW(const AdamWArrays& /*arrays*/, const AdamWConstants& /*constants*/,
                 int64_t /*count*/) {
  throw std::logic_error(FindGpus().why_none);
}

}  // namespace ballast::kernels::cuda
