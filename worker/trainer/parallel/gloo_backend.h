#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "worker/trainer/parallel/transport.h"

namespace ballast::parallel {

struct Endpoint {
  std::string host;
  int port = 0;
};

// How the ranks of one attempt find each other. Rank 0 calls `announce`, and the others `await`.
struct Meeting {
  std::string host;  // This rank listens there and nowhere else.
  std::chrono::milliseconds timeout{};
  std::function<void(const Endpoint&)> announce;
  std::function<Endpoint()> await;
  at::Device device = at::kCPU;
  // NCCL refuses ranks that share a GPU, so their tensors pass through the host.
  bool shares_device = false;

  bool UsesNccl() const { return device.is_cuda() && !shares_device; }
};

// A group that carries only the host's numbers needs no NCCL, and none of a GPU's memory.
enum class Carries { kNumbers, kTensors };

// Opens transports among the ranks that met. All of a group's members pass the same name.
using TransportFactory =
    std::function<Transports(const std::string& name, int index, int size, Carries carries)>;

TransportFactory MeetOverGloo(const Meeting& meeting, int rank);

}  // namespace ballast::parallel
