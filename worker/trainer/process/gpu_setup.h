#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "ballast/v1/trainer.pb.h"

namespace ballast::trainer {

// The name of the network interface that has the host's address, if there is one.
std::optional<std::string> InterfaceOf(const std::string& host);

// The GPUs that this process can use, or why there is none.
v1::Gpus ListGpus();

// Loads the CUDA driver, which a sandboxed process could not. Unless they are set, it sets
// NCCL_SOCKET_IFNAME to the interface of the rank's other sockets, and NCCL_RAS_ENABLE to 0, since
// that service would open a port. Call it before any thread that reads the environment starts.
absl::Status PrepareGpu(const v1::Assignment& assignment);

// Whether the device can do no more work. cuBLAS and cuDNN report such a fault as an ordinary
// error, but it stays with the device, and so shows again here.
bool HasFaulted(c10::Device device);

}  // namespace ballast::trainer
