#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "ballast/v1/trainer.pb.h"

namespace ballast::trainer {

// The name of the network interface that has the host's address, if there is one.
std::optional<std::string> InterfaceOf(const std::string& host);

// The GPUs that this process can use, or why there is none.
v1::Gpus ListGpus();

// Loads the CUDA driver, which a sandboxed process could not. It sets NCCL_SOCKET_IFNAME, unless
// that is set, to the interface of the rank's other sockets, and for pipeline parallelism it raises
// CUDA_DEVICE_MAX_CONNECTIONS. Call it before any thread that reads the environment starts.
absl::Status PrepareGpu(const v1::Assignment& assignment);

}  // namespace ballast::trainer
