#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <functional>
#include <string>

namespace ballast::distributed {

struct Endpoint {
  std::string host;
  int port = 0;
};

// How the ranks of one attempt find each other. Rank 0 calls `announce`, and the others `await`.
struct Rendezvous {
  std::string host;  // This rank listens there and nowhere else.
  std::chrono::milliseconds timeout{};
  std::function<void(const Endpoint&)> announce;
  std::function<Endpoint()> await;
  c10::Device device = c10::kCPU;
  // NCCL refuses ranks that share a GPU, so their tensors pass through the host.
  bool shares_device = false;

  bool UsesNccl() const { return device.is_cuda() && !shares_device; }
};

}  // namespace ballast::distributed
