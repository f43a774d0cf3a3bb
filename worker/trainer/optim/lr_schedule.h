#pragma once

#include <cstdint>

namespace ballast::optim {

// Megatron's learning-rate schedules. As there, progress and lengths count samples.
struct Schedule {
  enum class Decay { kConstant, kLinear, kCosine, kInverseSquareRoot, kWsd };
  enum class FinalDecay { kExponential, kLinear, kCosine, kMinusSqrt };

  double initial = 0;
  double peak = 0;
  double minimum = 0;
  double warmup_samples = 0;
  double decay_samples = 0;  // From the start, so it includes the warm-up and is longer.
  Decay decay = Decay::kLinear;
  double final_samples = 0;  // Under WSD, the end of `decay_samples` in which the rate falls.
  FinalDecay final_decay = FinalDecay::kExponential;

  // For the update that follows `consumed` samples.
  double LearningRate(int64_t consumed) const;
};

}  // namespace ballast::optim
