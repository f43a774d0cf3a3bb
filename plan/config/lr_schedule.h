#pragma once

namespace ballast {

// Megatron's learning-rate schedules. As there, progress and lengths count samples.
struct LrSchedule {
  enum class Decay { kConstant, kLinear, kCosine, kInverseSquareRoot, kWsd };
  enum class WsdDecay { kExponential, kLinear, kCosine, kMinusSqrt };

  double initial = 0;  // The warm-up starts from this rate.
  double peak = 0;
  double minimum = 0;
  double warmup_samples = 0;
  double decay_samples = 0;  // It counts from the job's start, so it includes the warm-up.
  Decay decay = Decay::kLinear;
  // Under warmup-stable-decay (WSD), the rate falls only in the last so many of `decay_samples`.
  double wsd_samples = 0;
  WsdDecay wsd_decay = WsdDecay::kExponential;
};

}  // namespace ballast
