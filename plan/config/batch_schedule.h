#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace ballast {

// The global batch size over a run. A step has the size of the phase in which it starts.
struct BatchSchedule {
  struct Phase {
    int64_t first_sample = 0;
    int64_t size = 1;
  };
  std::vector<Phase> phases = {{}};  // In order, and the first starts at 0.

  bool is_constant() const { return phases.size() == 1; }
  int64_t SizeAt(int64_t consumed) const { return (After(consumed) - 1)->size; }

  // The samples that have been consumed so many steps later.
  int64_t Advance(int64_t consumed, int64_t steps) const {
    while (steps > 0) {
      const int64_t taken = std::min(steps, StepsInPhase(consumed, INT64_MAX));
      consumed += taken * SizeAt(consumed);
      steps -= taken;
    }
    return consumed;
  }

  // The fewest steps after which at least `end` samples have been consumed.
  int64_t StepsToReach(int64_t consumed, int64_t end) const {
    int64_t steps = 0;
    while (consumed < end) {
      const int64_t taken = StepsInPhase(consumed, end);
      steps += taken;
      if (taken > (end - consumed) / SizeAt(consumed)) break;
      consumed += taken * SizeAt(consumed);
    }
    return steps;
  }

  // The largest number that divides every size from here on.
  int64_t CommonDivisor(int64_t consumed) const {
    return std::accumulate(
        After(consumed) - 1, phases.end(), int64_t{0},
        [](int64_t common, Phase phase) { return std::gcd(common, phase.size); });
  }

 private:
  std::vector<Phase>::const_iterator After(int64_t consumed) const {
    return std::ranges::upper_bound(phases, consumed, {}, &Phase::first_sample);
  }

  // The steps that start both in the present phase and before `end`.
  int64_t StepsInPhase(int64_t consumed, int64_t end) const {
    if (After(consumed) != phases.end()) end = std::min(end, After(consumed)->first_sample);
    return (end - consumed - 1) / SizeAt(consumed) + 1;
  }
};

}  // namespace ballast
