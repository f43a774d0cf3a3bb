#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <vector>

#include "layout/model_shape.h"
#include "worker/trainer/base/device_timer.h"

namespace ballast::model {

// What one MoE layer did on one rank during one step.
struct MoeLayerStats {
  std::vector<int64_t> sent;  // For each expert, how many of this rank's tokens were sent to it.
  int64_t dropped = 0;        // This rank's (token, expert) pairs that exceeded the capacity.
  int64_t received = 0;       // The tokens, from any rank, that this rank's experts processed.
  int64_t replicas = 0;       // The one-step copies of busy experts in the expert-parallel group.
  double seconds = 0;         // The time in this rank's experts, including any recompute.
};

// Collects one step's `MoeLayerStats` without waiting for the device.
class MoeStats {
 public:
  explicit MoeStats(const layout::ModelShape& shape);

  // For the counts that the host knows.
  MoeLayerStats& of(int layer) { return layers_.at(layer).stats; }
  base::DeviceTimer& timer(int layer) { return layers_.at(layer).timer; }

  // Counts a micro-batch whose `pairs` of token and expert all stayed on this rank or were dropped.
  // `ends` is the running sum of the experts' tokens, in the order of their slots, on the device.
  void CountOnDevice(int layer, const at::Tensor& ends, const std::vector<int>& expert_in_slot,
                     int64_t pairs);

  // Returns every MoE layer of the model, and may be called once. It waits for the device.
  std::map<int, MoeLayerStats> Read();

 private:
  struct Layer {
    MoeLayerStats stats;
    base::DeviceTimer timer;
    int64_t unread_pairs = 0;
    std::vector<int> expert_in_slot;
  };

  layout::ModelShape shape_;
  std::map<int, Layer> layers_;
  at::Tensor unread_ends_;  // int64 [layers, experts], or undefined if nothing was counted there.
};

}  // namespace ballast::model
