#pragma once

#include "worker/trainer/distributed/transport/nccl_backend.h"

namespace ballast::simulated {

// Takes NCCL's place, for ranks that share one device. A call blocks until all its peers have come
// to it, so ranks that break NCCL's rule of one order time out. The bytes go through the store.
std::unique_ptr<distributed::DeviceTransport> CreateStrictTransport(
    const c10::intrusive_ptr<c10d::Store>& store, int index, int size, at::Device device,
    std::chrono::milliseconds timeout);

}  // namespace ballast::simulated
