#include <stdexcept>

#include "worker/trainer/parallel/nccl_backend.h"

namespace ballast::parallel {

std::unique_ptr<DeviceTransport> OpenNccl(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                          int /*index*/, int /*size*/, at::Device /*device*/,
                                          std::chrono::milliseconds /*timeout*/) {
  throw std::logic_error("This trainer was built without NCCL.");
}

}  // namespace ballast::parallel
