#include <stdexcept>

#include "worker/trainer/distributed/transport/nccl_backend.h"

namespace ballast::distributed {

std::unique_ptr<DeviceTransport> CreateNcclTransport(
    const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*index*/, int /*size*/,
    at::Device /*device*/, std::chrono::milliseconds /*timeout*/) {
  throw std::logic_error("This trainer was built without NCCL.");
}

}  // namespace ballast::distributed
