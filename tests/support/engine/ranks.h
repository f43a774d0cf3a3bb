#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "worker/trainer/engine/engine.h"

namespace ballast {

// The first GPU, or without one the simulated device.
at::Device TestDevice();

// Runs `body` on one thread for each rank. The ranks talk over real Gloo sockets on loopback.
// `on_device` gives each a GPU and NCCL if there are enough, and otherwise all the test device
// and strict_transport.h.
void RunRanks(const layout::RankGrid& grid,
              const std::function<void(distributed::Communicator&)>& body, bool on_device = false);

inline void RunRanks(int world, int expert_parallel,
                     const std::function<void(distributed::Communicator&)>& body) {
  RunRanks({world, expert_parallel}, body);
}

// The values of whole logical tensors in row-major order, by name.
using LogicalValues = std::map<std::string, std::vector<float>>;

// Puts ranks' shards together into logical tensors. Thread-safe.
class Assembler {
 public:
  using Pick = std::function<at::Tensor(const optim::StateView&)>;

  void Add(const trainer::Engine& engine, const Pick& pick);
  void AddGradients(const trainer::Engine& engine);
  void AddMasters(const trainer::Engine& engine);

  const LogicalValues& values() const { return values_; }

 private:
  std::mutex mutex_;
  LogicalValues values_;
};

// Overwrites the weights that `values` names, in an fp32 model.
void SetWeights(const trainer::Engine& engine, const LogicalValues& values);

// Both have the same tensors, and each differs by at most `tolerance` of its largest magnitude.
void ExpectClose(const LogicalValues& actual, const LogicalValues& expected, double tolerance);

}  // namespace ballast
