#pragma once

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"

namespace ballast::formats {

// Calls `attempt` until it returns true, or the pauses between the calls add up to `seconds`.
// They grow from 0.1 s to 2 s.
inline void RetryFor(double seconds, absl::FunctionRef<bool()> attempt) {
  absl::Duration left = absl::Seconds(seconds);
  for (absl::Duration pause = absl::Milliseconds(100); !attempt() && left > absl::ZeroDuration();
       pause = std::min(2 * pause, absl::Seconds(2))) {
    // Only the pauses count, so ranks that get the same answers make the same number of calls.
    absl::SleepFor(std::min(pause, left));
    left -= pause;
  }
}

}  // namespace ballast::formats
