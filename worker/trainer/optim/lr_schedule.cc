#include "worker/trainer/optim/lr_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ballast::optim {
namespace {

double HalfCosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

// From 1 at progress 0 to 0 at progress 1.
double FinalShare(Schedule::FinalDecay style, double progress) {
  switch (style) {
    case Schedule::FinalDecay::kExponential:
      return 2 * std::pow(0.5, progress) - 1;
    case Schedule::FinalDecay::kCosine:
      return HalfCosine(progress);
    case Schedule::FinalDecay::kMinusSqrt:
      return 1 - std::sqrt(progress);
    case Schedule::FinalDecay::kLinear:
      break;
  }
  return 1 - progress;
}

}  // namespace

double Schedule::LearningRate(int64_t consumed) const {
  const auto samples = static_cast<double>(consumed);
  if (warmup_samples > 0 && samples <= warmup_samples) {
    return initial + (peak - initial) * samples / warmup_samples;
  }
  if (decay == Decay::kConstant) return peak;
  if (samples > decay_samples) return minimum;
  if (decay == Decay::kInverseSquareRoot) {
    return std::max(minimum,
                    peak * std::sqrt(std::max(warmup_samples, 1.0) / std::max(samples, 1.0)));
  }
  const double progress = (samples - warmup_samples) / (decay_samples - warmup_samples);
  double share = decay == Decay::kCosine ? HalfCosine(progress) : 1 - progress;
  if (decay == Decay::kWsd) {
    const double into_final = std::max(0.0, samples - (decay_samples - final_samples));
    share = FinalShare(final_decay, into_final / final_samples);
  }
  return minimum + (peak - minimum) * share;
}

}  // namespace ballast::optim
