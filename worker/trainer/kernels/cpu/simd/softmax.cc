#include "worker/trainer/kernels/cpu/simd/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/simd/softmax.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {
namespace {

struct Exponentials {
  float peak;
  float sum;
};

// Returns 2^x for x <= 0, with a relative error below 2e-7. It does half the work of Highway's Exp,
// which takes any x.
HWY_INLINE Floats PowerOfTwo(Floats x) {
  // Smaller terms count for nothing, and subnormal ones would slow the matmuls that follow.
  constexpr float kLeast = -86;
  // Adding it rounds x to a whole number, and leaves that one's biased exponent in the lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Floats rounded = x + Splat(kRounder);
  const Floats rest = x - (rounded - Splat(kRounder));
  Floats power = Splat(0.00132647274F);  // The polynomial is a minimax fit on [-0.5, 0.5].
  power = hn::MulAdd(power, rest, Splat(0.00967151297F));
  power = hn::MulAdd(power, rest, Splat(0.0555073375F));
  power = hn::MulAdd(power, rest, Splat(0.240222421F));
  power = hn::MulAdd(power, rest, Splat(0.693146978F));
  power = hn::MulAdd(power, rest, Splat(1));
  const Floats whole = hn::BitCast(kFloat, hn::ShiftLeft<23>(hn::BitCast(kWord, rounded)));
  return hn::IfThenZeroElse(x < Splat(kLeast), power * whole);
}

// Calls `use(slot, exp(scale * (input - peak)))` for each vector. `scale` is positive.
template <class Use>
HWY_INLINE Exponentials ForEachExponential(Array input, float scale, int64_t count,
                                           const Use& use) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  Floats peaks = Splat(kLowest);
  ForEachVector(
      count, [&](auto at) HWY_ATTR { peaks = hn::Max(peaks, at.Padded(at.Load(input), kLowest)); });
  const float peak = hn::ReduceMax(kFloat, peaks);
  const Floats to_base_two = Splat(scale * std::numbers::log2e_v<float>);
  Floats sum = Splat(0);
  ForEachVector(count, [&](auto at) HWY_ATTR {
    const Floats term = at.Padded(PowerOfTwo((at.Load(input) - Splat(peak)) * to_base_two), 0);
    sum = sum + term;
    use(at, term);
  });
  return {peak, Total(sum)};
}

HWY_INLINE void ZeroMasked(const ScoreRow& row, float* values) {
  std::fill(values - row.masked_before, values, 0.0F);
  std::fill(values + row.visible, values + row.width, 0.0F);
}

// Returns the row with its scores scaled and capped, if it has a cap. A copy also tells the
// compiler that the stores cannot change the row.
HWY_INLINE ScoreRow Capped(ScoreRow row) {
  if (row.cap == 0) return row;
  ForEachVector(row.visible, [&](auto at) HWY_ATTR {
    const Floats tanh = hn::Tanh(kFloat, at.Load(row.scores) * Splat(row.scale / row.cap));
    at.Store(tanh, row.scores);
    if (row.cap_slopes != nullptr)
      at.Store(hn::NegMulAdd(tanh, tanh, Splat(1)) * Splat(row.scale), row.cap_slopes);
  });
  row.scale = row.cap;
  return row;
}

// The sink's exponential, on the scale of the scores'. Beyond the limit they count for nothing.
HWY_INLINE float SinkTerm(const ScoreRow& row, float peak) {
  if (row.sink == -std::numeric_limits<float>::infinity()) return 0;
  return std::exp(std::min(row.sink - row.scale * peak, 60.0F));
}

float AttentionWeights(const ScoreRow& given) {
  const ScoreRow row = Capped(given);
  ZeroMasked(row, row.scores);
  const auto [peak, sum] =
      ForEachExponential(row.scores, row.scale, row.visible, [&](auto at, Floats term) HWY_ATTR {
        at.Store(term * DropoutFactors(row.dropout, row.first_key + at.index), row.scores);
      });
  return sum + SinkTerm(row, peak);
}

float AttentionWeightsBackward(const ScoreRow& given, float* gradient) {
  const ScoreRow row = Capped(given);
  Floats weighted = Splat(0);
  const auto [peak, sum] =
      ForEachExponential(row.scores, row.scale, row.visible, [&](auto at, Floats term) HWY_ATTR {
        const Floats kept = DropoutFactors(row.dropout, row.first_key + at.index);
        weighted = hn::MulAdd(term * kept, at.Load(gradient), weighted);
        at.Store(term, row.scores);
      });
  const float sink = SinkTerm(row, peak);
  const float inverse = 1 / (sum + sink);
  const float mean_gradient = Total(weighted) * inverse;
  ForEachVector(row.visible, [&](auto at) HWY_ATTR {
    const Floats probability = at.Load(row.scores) * Splat(inverse);
    const Floats kept = DropoutFactors(row.dropout, row.first_key + at.index);
    const Floats slope = row.cap > 0 ? at.Load(row.cap_slopes) : Splat(row.scale);
    at.Store(probability * (at.Load(gradient) * kept - Splat(mean_gradient)) * slope, gradient);
    at.Store(probability * kept, row.scores);
  });
  ZeroMasked(row, row.scores);
  ZeroMasked(row, gradient);
  return -sink * inverse * mean_gradient;
}

float CrossEntropy(Array logits, int64_t width, int64_t label, float other_ranks_lse,
                   float gradient_scale, float* scratch) {
  const auto [peak, sum] = ForEachExponential(
      logits, 1, width, [scratch](auto at, Floats term) HWY_ATTR { at.Store(term, scratch); });
  // `excess` is log(all ranks' sum / this rank's sum), which is 0 if the vocabulary is not split.
  const float gap = other_ranks_lse - peak - std::log(sum);
  const float excess = std::max(gap, 0.0F) + std::log1p(std::exp(-std::abs(gap)));
  if (excess > 0) {
    const Floats share = Splat(std::exp(-excess));
    ForEachVector(width, [&](auto at) HWY_ATTR { at.Store(at.Load(scratch) * share, scratch); });
  }
  float loss = 0;
  if (label >= 0 && label < width) {
    loss = peak - hn::GetLane(VectorLanes<false>{label, 1}.Load(logits)) + std::log(sum) + excess;
    scratch[label] -= sum;
  }
  const Floats factor = Splat(gradient_scale / sum);
  ForEachVector(width, [&](auto at) HWY_ATTR { at.Store(at.Load(scratch) * factor, logits); });
  return loss;
}

float LogSumExp(Array logits, int64_t width) {
  const auto [peak, sum] =
      ForEachExponential(logits, 1, width, [](auto /*at*/, Floats /*term*/) HWY_ATTR {});
  return peak + std::log(sum);
}

}  // namespace
}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::simd {

HWY_EXPORT(AttentionWeights);
HWY_EXPORT(AttentionWeightsBackward);
HWY_EXPORT(CrossEntropy);
HWY_EXPORT(LogSumExp);

float AttentionWeights(const ScoreRow& row) { return HWY_DYNAMIC_DISPATCH(AttentionWeights)(row); }

float AttentionWeightsBackward(const ScoreRow& row, float* gradient) {
  return HWY_DYNAMIC_DISPATCH(AttentionWeightsBackward)(row, gradient);
}

float CrossEntropy(Array logits, int64_t width, int64_t label, float other_ranks_lse,
                   float gradient_scale, float* scratch) {
  return HWY_DYNAMIC_DISPATCH(CrossEntropy)(logits, width, label, other_ranks_lse, gradient_scale,
                                            scratch);
}

float LogSumExp(Array logits, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(LogSumExp)(logits, width);
}

}  // namespace ballast::kernels::simd
#endif
