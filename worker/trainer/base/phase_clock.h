#pragma once

#include <array>
#include <utility>

#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::trainer {

// Measures the time that a rank spends in each `Phase`, such as forward, backward or checkpoint.
// A rank is always in one phase, so the phases' times add up to all of its time. On a GPU
// they are the device's times.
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
    const base::Moment begin = std::exchange(since_, base::Moment::Now());
    timers_[index].Add(begin, since_);
    if (tracing::IsOn()) tracing::Add({kPhaseNames[index], begin, since_, {}, "phases"});
  }

  // Returns the seconds spent in each phase since the last call. It waits for the device.
  Seconds Take() {
    Lap();
    Seconds seconds;
    for (size_t phase = 0; phase < seconds.size(); ++phase)
      seconds[phase] = std::exchange(timers_[phase], {}).Seconds();
    return seconds;
  }

 private:
  Phase current_ = Phase::kStartUp;
  base::Moment since_ = base::Moment::Now();
  std::array<base::DeviceTimer, kPhaseNames.size()> timers_;
};

}  // namespace ballast::trainer
