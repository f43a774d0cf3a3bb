#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <functional>
#include <string>

#include "worker/trainer/distributed/transport/nccl_backend.h"

namespace ballast::distributed {

struct Endpoint {
  std::string host;
  int port = 0;
};

// How a job's ranks find each other at start-up. Rank 0 hosts a TCPStore and passes its endpoint to
// `announce`. The others get it from `await`, which takes the place of MASTER_ADDR and MASTER_PORT.
struct Rendezvous {
  std::string host;                     // The only address on which this rank listens.
  std::chrono::milliseconds timeout{};  // It limits the rendezvous and each collective.
  std::function<void(const Endpoint&)> announce;
  std::function<Endpoint()> await;
  c10::Device device = c10::kCPU;
  // Creates each group's transport for tensors on that device, unless it is the CPU.
  decltype(&CreateNcclTransport) create_device_transport = &CreateNcclTransport;
};

}  // namespace ballast::distributed
