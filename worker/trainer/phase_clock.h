#pragma once

#include <array>
#include <utility>

#include "worker/trainer/progress.h"
#include "worker/trainer/stopwatch.h"

namespace ballast::trainer {

// A rank is always in one phase, so the phases' times add up to all of its time.
class PhaseClock {
 public:
  using Seconds = std::array<double, kPhaseNames.size()>;

  void Enter(Phase phase) {
    seconds_[static_cast<size_t>(current_)] += std::exchange(since_, {}).Seconds();
    current_ = phase;
    progress::NotePhase(phase);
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
