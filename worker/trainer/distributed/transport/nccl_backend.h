#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>

#include "worker/trainer/distributed/transport/transport.h"

namespace c10d {
class Store;
}

namespace ballast::distributed {

// Returns once all members have called it. `store` is the group's own. A build without CUDA has
// `no_nccl.cc` in its place.
std::unique_ptr<DeviceTransport> OpenNccl(const c10::intrusive_ptr<c10d::Store>& store, int index,
                                          int size, at::Device device,
                                          std::chrono::milliseconds timeout);

}  // namespace ballast::distributed
