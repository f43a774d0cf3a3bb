#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "ballast/v1/trainer.pb.h"

namespace ballast::trainer {

// The network interface that has the host's address, if one has.
std::optional<std::string> InterfaceOf(const std::string& host);

// The answer to `list_gpus`.
v1::Gpus ListGpus();

// Loads the driver, which cannot be done once the process is confined. Unless NCCL_SOCKET_IFNAME
// says otherwise, it also has NCCL listen where the rank's other sockets do. A pipeline gets all of
// the GPU's queues. Call it before any thread that reads the environment starts.
absl::Status PrepareGpu(const v1::Assignment& assignment);

}  // namespace ballast::trainer
