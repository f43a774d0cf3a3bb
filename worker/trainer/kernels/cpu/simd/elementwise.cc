#include "worker/trainer/kernels/cpu/simd/elementwise.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/simd/elementwise.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {
namespace {

using layout::Activation;

// Each activation is x times a gate.
struct Gate {
  Floats value;
  Floats slope;
};

HWY_INLINE Gate Sigmoid(Floats x) {
  const Floats value = Splat(1) / (Splat(1) + hn::Exp(kFloat, hn::Min(hn::Neg(x), Splat(87))));
  return {value, value * (Splat(1) - value)};
}

// The standard normal CDF, from formula 7.1.26 of Abramowitz and Stegun (error 1e-7).
HWY_INLINE Gate NormalCdf(Floats x) {
  const Floats bell = hn::Exp(kFloat, x * x * Splat(-0.5F));
  const Floats t =
      Splat(1) / hn::MulAdd(hn::Abs(x), Splat(0.3275911F / std::numbers::sqrt2_v<float>), Splat(1));
  Floats series = hn::MulAdd(t, Splat(1.061405429F), Splat(-1.453152027F));
  series = hn::MulAdd(series, t, Splat(1.421413741F));
  series = hn::MulAdd(series, t, Splat(-0.284496736F));
  series = hn::MulAdd(series, t, Splat(0.254829592F));
  const Floats tail = Splat(0.5F) * series * t * bell;
  return {hn::IfThenElse(x < Splat(0), tail, Splat(1) - tail), bell * Splat(0.3989422804F)};
}

// (1 + tanh u) / 2 is sigmoid(2u).
HWY_INLINE Gate TanhApproximation(Floats x) {
  constexpr float kLinear = 2 * 0.7978845608F;
  constexpr float kCubic = kLinear * 0.044715F;
  const Gate gate = Sigmoid(x * hn::MulAdd(x * x, Splat(kCubic), Splat(kLinear)));
  return {gate.value, gate.slope * hn::MulAdd(x * x, Splat(3 * kCubic), Splat(kLinear))};
}

HWY_INLINE Gate GateOf(Activation activation, Floats x) {
  if (activation == Activation::kSwiglu) return Sigmoid(x);
  if (activation == Activation::kGelu || activation == Activation::kGeglu) return NormalCdf(x);
  if (activation == Activation::kSquaredRelu)
    return {hn::IfThenZeroElse(x < Splat(0), x), hn::IfThenElseZero(x > Splat(0), Splat(1))};
  if (activation != Activation::kQuickGeglu) return TanhApproximation(x);
  const Gate gate = Sigmoid(x * Splat(layout::kQuickGeluFactor));
  return {gate.value, gate.slope * Splat(layout::kQuickGeluFactor)};
}

// These two keep a NaN, which Min and Max need not.
HWY_INLINE Floats AtMost(Floats x, Floats most) { return hn::IfThenElse(x > most, most, x); }
HWY_INLINE Floats Within(Floats x, Floats most) {
  return hn::IfThenElse(hn::Abs(x) > most, hn::CopySign(most, x), x);
}

// Returns uniform random values in (0, 1).
HWY_INLINE Floats Uniform(layout::RandomKey key, int64_t first) {
  const auto top =
      hn::BitCast(hn::RebindToSigned<FloatTag>(), hn::ShiftRight<9>(RandomBits(key, first)));
  return (hn::ConvertTo(kFloat, top) + Splat(0.5F)) * Splat(0x1p-23F);
}

void Convert(Array from, Array to, int64_t count, bool accumulate) {
  ForEachVector(count, [&](auto at) HWY_ATTR {
    at.Store(accumulate ? at.Load(to) + at.Load(from) : at.Load(from), to);
  });
}

void WeightedSum(std::span<const Array> parts, const float* weights, Array out, int64_t count) {
  ForEachVector(count, [&](auto at) HWY_ATTR {
    Floats sum = Splat(0);
    for (size_t i = 0; i < parts.size(); ++i) {
      sum = hn::MulAdd(Splat(weights != nullptr ? weights[i] : 1), at.Load(parts[i]), sum);
    }
    at.Store(sum, out);
  });
}

void Activate(layout::ActivationSpec spec, Array input, Array output, int64_t width) {
  const bool is_gated = layout::InputsPerOutput(spec.kind) == 2;
  const Array values = input + width;
  const Floats most = Splat(spec.clamp);
  ForEachVector(width, [&](auto at) HWY_ATTR {
    const Floats x = is_gated ? AtMost(at.Load(input), most) : at.Load(input);
    const Floats y = x * GateOf(spec.kind, x).value;
    at.Store(is_gated ? y * (Within(at.Load(values), most) + Splat(spec.offset)) : y, output);
  });
}

void ActivateBackwardInPlace(layout::ActivationSpec spec, Array input, Array output_gradient,
                             int64_t width) {
  const bool is_gated = layout::InputsPerOutput(spec.kind) == 2;
  const Array values = input + width;
  const Floats most = Splat(spec.clamp);
  ForEachVector(width, [&](auto at) HWY_ATTR {
    const Floats given = at.Load(input);
    const Floats x = is_gated ? AtMost(given, most) : given;
    const Gate gate = GateOf(spec.kind, x);
    Floats gradient = at.Load(output_gradient);
    if (is_gated) {
      const Floats up = at.Load(values);
      at.Store(hn::IfThenZeroElse(hn::Abs(up) > most, gradient * x * gate.value), values);
      gradient =
          hn::IfThenZeroElse(given > most, gradient * (Within(up, most) + Splat(spec.offset)));
    }
    at.Store(gradient * hn::MulAdd(x, gate.slope, gate.value), input);
  });
}

void DropoutAdd(Array input, Array residual, const RowDropout& dropout, Array output,
                int64_t width) {
  ForEachVector(width, [&](auto at) HWY_ATTR {
    const Floats kept = at.Load(input) * DropoutFactors(dropout, at.index);
    at.Store(residual ? kept + at.Load(residual) : kept, output);
  });
}

void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                float deviation, Array output, int64_t count) {
  ForEachVector(count, [&](auto at) HWY_ATTR {
    const Floats radius =
        hn::Sqrt(Splat(-2) * hn::Log(kFloat, Uniform(radius_key, first + at.index)));
    const Floats angle =
        Uniform(angle_key, first + at.index) * Splat(2 * std::numbers::pi_v<float>);
    at.Store(radius * hn::Cos(kFloat, angle) * Splat(deviation), output);
  });
}

}  // namespace
}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::simd {

HWY_EXPORT(Convert);
HWY_EXPORT(WeightedSum);
HWY_EXPORT(Activate);
HWY_EXPORT(ActivateBackwardInPlace);
HWY_EXPORT(DropoutAdd);
HWY_EXPORT(FillNormal);

void Convert(Array from, Array to, int64_t count, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(Convert)(from, to, count, accumulate);
}

void WeightedSum(std::span<const Array> parts, const float* weights, Array out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(WeightedSum)(parts, weights, out, count);
}

void Activate(layout::ActivationSpec activation, Array input, Array output, int64_t width) {
  HWY_DYNAMIC_DISPATCH(Activate)(activation, input, output, width);
}

void ActivateBackwardInPlace(layout::ActivationSpec activation, Array input, Array output_gradient,
                             int64_t width) {
  HWY_DYNAMIC_DISPATCH(ActivateBackwardInPlace)(activation, input, output_gradient, width);
}

void DropoutAdd(Array input, Array residual, const RowDropout& dropout, Array output,
                int64_t width) {
  HWY_DYNAMIC_DISPATCH(DropoutAdd)(input, residual, dropout, output, width);
}

void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                float deviation, Array output, int64_t count) {
  HWY_DYNAMIC_DISPATCH(FillNormal)(radius_key, angle_key, first, deviation, output, count);
}

}  // namespace ballast::kernels::simd
#endif
