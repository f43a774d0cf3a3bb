#pragma once

#include <span>
#include <vector>

#include "ballast/v1/event.pb.h"
#include "worker/trainer/engine/step_result.h"

namespace ballast::trainer {

// Follows how long each rank computes, and so which one the others wait for.
class StragglerMonitor {
 public:
  // Fills in the step's slowest rank and pipeline bubble. `times` is by rank.
  void Observe(std::span<const PassTimes> times, v1::StepEvent& step);

 private:
  std::vector<double> busy_seconds_;  // By rank: a moving average.
};

}  // namespace ballast::trainer
