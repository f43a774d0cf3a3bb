#include "worker/trainer/kernels/cpu/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/softmax.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::cpu::HWY_NAMESPACE {
namespace {

struct Exponentials {
  float peak;
  float sum;
};

// output = exp(scale * (input - peak)).
HWY_INLINE Exponentials Exponentiate(Array input, float scale, float* output, int64_t count) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  // Smaller terms count for nothing, and subnormal ones would slow the products that follow.
  constexpr float kLeastExponent = -60;
  Floats peaks = Splat(kLowest);
  ForEachVector(
      count, [&](auto at) HWY_ATTR { peaks = hn::Max(peaks, at.Padded(at.Load(input), kLowest)); });
  const float peak = hn::ReduceMax(kFloat, peaks);
  Floats sum = Splat(0);
  ForEachVector(count, [&](auto at) HWY_ATTR {
    const Floats exponent = (at.Load(input) - Splat(peak)) * Splat(scale);
    const Floats term = at.Padded(
        hn::IfThenZeroElse(exponent < Splat(kLeastExponent), hn::Exp(kFloat, exponent)), 0);
    sum = sum + term;
    at.Store(term, output);
  });
  return {peak, Total(sum)};
}

HWY_INLINE void ZeroHidden(const ScoreRow& row, float* values) {
  std::fill(values - row.hidden_before, values, 0.0F);
  std::fill(values + row.visible, values + row.width, 0.0F);
}

void AttentionWeights(const ScoreRow& row) {
  const Floats inverse =
      Splat(1 / Exponentiate(row.scores, row.scale, row.scores, row.visible).sum);
  ForEachVector(row.visible, [&](auto at) HWY_ATTR {
    at.Store(at.Load(row.scores) * inverse * DropoutFactors(row.dropout, row.first_key + at.index),
             row.scores);
  });
  ZeroHidden(row, row.scores);
}

void AttentionWeightsBackward(const ScoreRow& row, float* gradient) {
  const Floats inverse =
      Splat(1 / Exponentiate(row.scores, row.scale, row.scores, row.visible).sum);
  Floats products = Splat(0);
  ForEachVector(row.visible, [&](auto at) HWY_ATTR {
    const Floats weight =
        at.Load(row.scores) * inverse * DropoutFactors(row.dropout, row.first_key + at.index);
    products = hn::MulAdd(weight, at.Load(gradient), products);
  });
  const Floats mean_gradient = Splat(Total(products));
  ForEachVector(row.visible, [&](auto at) HWY_ATTR {
    const Floats probability = at.Load(row.scores) * inverse;
    const Floats kept = DropoutFactors(row.dropout, row.first_key + at.index);
    at.Store(probability * (at.Load(gradient) * kept - mean_gradient) * Splat(row.scale), gradient);
    at.Store(probability * kept, row.scores);
  });
  ZeroHidden(row, row.scores);
  ZeroHidden(row, gradient);
}

float CrossEntropy(Array logits, int64_t width, int64_t label, float elsewhere,
                   float gradient_scale, float* scratch) {
  const auto [peak, sum] = Exponentiate(logits, 1, scratch, width);
  // The log of all ranks' sum over this one's, which is 0 for a rank that is alone.
  const float gap = elsewhere - peak - std::log(sum);
  const float excess = std::max(gap, 0.0F) + std::log1p(std::exp(-std::abs(gap)));
  if (excess > 0) {
    const Floats share = Splat(std::exp(-excess));
    ForEachVector(width, [&](auto at) HWY_ATTR { at.Store(at.Load(scratch) * share, scratch); });
  }
  float loss = 0;
  if (label >= 0 && label < width) {
    loss = peak - hn::GetLane(Place<false>{label, 1}.Load(logits)) + std::log(sum) + excess;
    scratch[label] -= sum;
  }
  const Floats factor = Splat(gradient_scale / sum);
  ForEachVector(width, [&](auto at) HWY_ATTR { at.Store(at.Load(scratch) * factor, logits); });
  return loss;
}

float LogSumExp(Array logits, int64_t width, float* scratch) {
  const auto [peak, sum] = Exponentiate(logits, 1, scratch, width);
  return peak + std::log(sum);
}

}  // namespace
}  // namespace ballast::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::cpu {

HWY_EXPORT(AttentionWeights);
HWY_EXPORT(AttentionWeightsBackward);
HWY_EXPORT(CrossEntropy);
HWY_EXPORT(LogSumExp);

void AttentionWeights(const ScoreRow& row) { HWY_DYNAMIC_DISPATCH(AttentionWeights)(row); }

void AttentionWeightsBackward(const ScoreRow& row, float* gradient) {
  HWY_DYNAMIC_DISPATCH(AttentionWeightsBackward)(row, gradient);
}

float CrossEntropy(Array logits, int64_t width, int64_t label, float elsewhere,
                   float gradient_scale, float* scratch) {
  return HWY_DYNAMIC_DISPATCH(CrossEntropy)(logits, width, label, elsewhere, gradient_scale,
                                            scratch);
}

float LogSumExp(Array logits, int64_t width, float* scratch) {
  return HWY_DYNAMIC_DISPATCH(LogSumExp)(logits, width, scratch);
}

}  // namespace ballast::kernels::cpu
#endif
