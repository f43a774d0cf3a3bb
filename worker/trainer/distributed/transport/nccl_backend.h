#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>

#include "worker/trainer/distributed/transport/transport.h"

namespace c10d {
class Store;
}

namespace ballast::distributed {

// Creates a group's NCCL communicator, and blocks until all members have called it. No other group
// may use `store`. In a build without CUDA it throws.
std::unique_ptr<DeviceTransport> CreateNcclTransport(const c10::intrusive_ptr<c10d::Store>& store,
                                                     int index, int size, at::Device device,
                                                     std::chrono::milliseconds timeout);

}  // namespace ballast::distributed
