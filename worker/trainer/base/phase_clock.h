#pragma once

#include <array>
#include <chrono>
#include <utility>

#include "worker/trainer/base/progress.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::trainer {

// Measures the time that a rank spends in each `Phase`, such as forward, backward or checkpoint.
// A rank is always in one phase, so the phases' times add up to all of its time.
class PhaseClock {
 public:
  using Seconds = std::array<double, kPhaseNames.size()>;

  void Enter(Phase phase) {
    if (phase != current_) Lap();
    current_ = phase;
    progress::NotePhase(phase);
  }

  // Adds the time so far to the current phase and to the trace, and stays in that phase.
  void Lap() {
    const auto index = static_cast<size_t>(current_);
    const tracing::Clock::time_point begin = std::exchange(since_, tracing::Clock::now());
    seconds_[index] += std::chrono::duration<double>(since_ - begin).count();
    if (tracing::IsOn()) tracing::Add({kPhaseNames[index], begin, since_, {}, "phases"});
  }

  // Returns the seconds spent in each phase since the last call.
  Seconds Take() {
    Lap();
    return std::exchange(seconds_, {});
  }

 private:
  Phase current_ = Phase::kStartUp;
  tracing::Clock::time_point since_ = tracing::Clock::now();
  Seconds seconds_{};
};

}  // namespace ballast::trainer
