#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "worker/trainer/stopwatch.h"

namespace ballast::trainer {

enum class Phase {
  kStartUp,
  kData,
  kForward,
  kBackward,
  kReduce,
  kOptimizer,
  kPlacement,
  kEvaluation
};

inline constexpr std::array<std::string_view, 8> kPhaseNames = {
    "start-up", "data", "forward", "backward", "reduce", "optimizer", "placement", "evaluation"};

// A rank is always in one phase, so the phases' times add up to all of its time.
class PhaseClock {
 public:
  using Seconds = std::array<double, kPhaseNames.size()>;

  void Enter(Phase phase) {
    seconds_[static_cast<size_t>(current_)] += std::exchange(since_, {}).Seconds();
    current_ = phase;
  }

  // By phase, since the last call.
  Seconds Take() {
    Enter(current_);
    return std::exchange(seconds_, {});
  }

 private:
  Phase current_ = Phase::kStartUp;
  Stopwatch since_;
  Seconds seconds_{};
};

}  // namespace ballast::trainer
