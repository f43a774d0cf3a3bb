#include "worker/trainer/kernels/args/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/pow.h>

namespace ballast::kernels {
namespace {

// Returns for each frequency a weight between 0, which leaves it alone, and 1, which divides it by
// the scaling factor.
at::Tensor InterpolationRamp(const RopeConfig& config, const at::Tensor& frequencies) {
  constexpr double kCircle = 2 * std::numbers::pi;
  if (config.scaling == RopeConfig::Scaling::kLinear) return frequencies.new_ones({1});
  if (config.scaling == RopeConfig::Scaling::kLlama3) {
    const at::Tensor rotations = frequencies * (config.original_length / kCircle);
    return ((config.beta_fast - rotations) / (config.beta_fast - config.beta_slow)).clamp(0, 1);
  }
  // YaRN's ramp is linear in the pair's index.
  const auto dims = static_cast<double>(config.dims);
  const auto correction_dim = [&](double rotations) {
    return dims * std::log(config.original_length / (rotations * kCircle)) /
           (2 * std::log(config.base));
  };
  const double fast = correction_dim(config.beta_fast);
  const double slow = correction_dim(config.beta_slow);
  const double low = std::max(config.rounds_ramp ? std::floor(fast) : fast, 0.0);
  const double high = std::min(config.rounds_ramp ? std::ceil(slow) : slow, dims - 1);
  return ((at::arange(frequencies.numel(), at::kFloat) - low) / (high == low ? 1e-3 : high - low))
      .clamp(0, 1);
}

}  // namespace

RopeTable MakeRopeTable(int64_t positions, const RopeConfig& config, at::Device device) {
  // The angles are computed in fp32, as in Megatron and transformers, because their models were
  // trained with that rounding.
  at::Tensor frequencies =
      at::pow(config.base, at::arange(0, config.dims, 2, at::kFloat) / config.dims).reciprocal();
  if (config.scaling != RopeConfig::Scaling::kNone) {
    const at::Tensor ramp = InterpolationRamp(config, frequencies);
    frequencies = frequencies / config.factor * ramp + frequencies * (1 - ramp);
  }
  const at::Tensor angles = at::arange(positions, at::kFloat).outer(frequencies);
  return {(angles.cos() * config.mscale).to(device), (angles.sin() * config.mscale).to(device),
          config.first_dim, config.interleaved};
}

}  // namespace ballast::kernels
