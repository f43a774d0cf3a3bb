#pragma once

#include <span>
#include <vector>

#include "ballast/v1/event.pb.h"
#include "worker/trainer/engine/step_result.h"

namespace ballast::trainer {

// Follows how long each rank computes, to find the straggler that the others wait for.
class StragglerMonitor {
 public:
  // Fills in the step's slowest rank and its pipeline bubble. `times` has an entry for each rank.
  void Observe(std::span<const PassTimes> times, v1::StepEvent& step);

 private:
  std::vector<double> busy_seconds_;  // An EMA for each rank.
};

}  // namespace ballast::trainer
