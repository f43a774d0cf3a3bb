#include "worker/trainer/optim/lr_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ballast::optim {
namespace {

double HalfCosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

// It falls from 1 at progress 0 to 0 at progress 1.
double WsdFactor(LrSchedule::WsdDecay style, double progress) {
  switch (style) {
    case LrSchedule::WsdDecay::kExponential:
      return 2 * std::pow(0.5, progress) - 1;
    case LrSchedule::WsdDecay::kCosine:
      return HalfCosine(progress);
    case LrSchedule::WsdDecay::kMinusSqrt:
      return 1 - std::sqrt(progress);
    case LrSchedule::WsdDecay::kLinear:
      break;
  }
  return 1 - progress;
}

}  // namespace

double LearningRate(const LrSchedule& schedule, int64_t consumed) {
  using Decay = LrSchedule::Decay;
  const auto& [initial, peak, minimum, warmup_samples, decay_samples, decay, wsd_samples,
               wsd_decay] = schedule;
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
  double factor = decay == Decay::kCosine ? HalfCosine(progress) : 1 - progress;
  if (decay == Decay::kWsd) {
    const double into_decay = std::max(0.0, samples - (decay_samples - wsd_samples));
    factor = WsdFactor(wsd_decay, into_decay / wsd_samples);
  }
  return minimum + (peak - minimum) * factor;
}

}  // namespace ballast::optim
