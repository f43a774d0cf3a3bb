#include "worker/trainer/kernels/cpu/simd/rows.h"

#include <cmath>

#include "layout/state_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/simd/rows.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {
namespace {

struct Moments {
  Floats mean;
  Floats inverse_deviation;
};

HWY_INLINE Moments MomentsOf(const NormRow& row) {
  const auto width = static_cast<float>(row.width);
  Floats sum = Splat(0);
  if (row.centered) {
    ForEachVector(row.width, [&](auto at) HWY_ATTR { sum = sum + at.Load(row.input); });
  }
  const Floats mean = Splat(Total(sum) / width);
  Floats squares = Splat(0);
  ForEachVector(row.width, [&](auto at) HWY_ATTR {
    const Floats deviation = at.Padded(at.Load(row.input) - mean, 0);
    squares = hn::MulAdd(deviation, deviation, squares);
  });
  return {mean, Splat(1 / std::sqrt(Total(squares) / width + row.epsilon))};
}

void Normalize(const NormRow& row, Array bias, Array output) {
  const Moments moments = MomentsOf(row);
  ForEachVector(row.width, [&](auto at) HWY_ATTR {
    const Floats scaled =
        (at.Load(row.input) - moments.mean) * moments.inverse_deviation * at.Load(row.weight);
    at.Store(bias ? scaled + at.Load(bias) : scaled, output);
  });
}

void NormalizeBackward(const NormRow& row, Array output_gradient, Array input_gradient,
                       float* weight_gradient, float* bias_gradient) {
  const Moments moments = MomentsOf(row);
  Floats sum = Splat(0);
  Floats along_input = Splat(0);
  ForEachVector(row.width, [&](auto at) HWY_ATTR {
    const Floats unit = (at.Load(row.input) - moments.mean) * moments.inverse_deviation;
    const Floats gradient = at.Load(output_gradient);
    at.Store(hn::MulAdd(gradient, unit, at.Load(weight_gradient)), weight_gradient);
    if (bias_gradient != nullptr) at.Store(gradient + at.Load(bias_gradient), bias_gradient);
    const Floats weighted = gradient * at.Load(row.weight);
    sum = sum + weighted;
    along_input = hn::MulAdd(weighted, unit, along_input);
  });
  const auto width = static_cast<float>(row.width);
  const Floats shift = Splat(row.centered ? Total(sum) / width : 0);
  const Floats slope = Splat(Total(along_input) / width);
  ForEachVector(row.width, [&](auto at) HWY_ATTR {
    const Floats unit = (at.Load(row.input) - moments.mean) * moments.inverse_deviation;
    const Floats weighted = at.Load(output_gradient) * at.Load(row.weight);
    at.Store((weighted - hn::MulAdd(unit, slope, shift)) * moments.inverse_deviation,
             input_gradient);
  });
}

void RotateHalves(Array input, Array cosines, Array sines, float direction, Array output,
                  int64_t half) {
  ForEachVector(half, [&](auto at) HWY_ATTR {
    const Floats first = at.Load(input);
    const Floats second = at.Load(input + half);
    const Floats cosine = at.Load(cosines);
    const Floats sine = at.Load(sines) * Splat(direction);
    at.Store(first * cosine - second * sine, output);
    at.Store(second * cosine + first * sine, output + half);
  });
}

HWY_INLINE float Dot(Array left, Array right, int64_t count) {
  Floats sum = Splat(0);
  ForEachVector(count,
                [&](auto at) HWY_ATTR { sum = hn::MulAdd(at.Load(left), at.Load(right), sum); });
  return Total(sum);
}

void SumSquaresByBlock(Array values, std::span<float> sums) {
  for (float& sum : sums) {
    sum = HWY_NAMESPACE::Dot(values, values, layout::kBlockElements);
    values = values + layout::kBlockElements;
  }
}

}  // namespace
}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::simd {

HWY_EXPORT(Normalize);
HWY_EXPORT(NormalizeBackward);
HWY_EXPORT(RotateHalves);
HWY_EXPORT(Dot);
HWY_EXPORT(SumSquaresByBlock);

void Normalize(const NormRow& row, Array bias, Array output) {
  HWY_DYNAMIC_DISPATCH(Normalize)(row, bias, output);
}

void NormalizeBackward(const NormRow& row, Array output_gradient, Array input_gradient,
                       float* weight_gradient, float* bias_gradient) {
  HWY_DYNAMIC_DISPATCH(NormalizeBackward)
  (row, output_gradient, input_gradient, weight_gradient, bias_gradient);
}

void RotateHalves(Array input, Array cosines, Array sines, float direction, Array output,
                  int64_t half) {
  HWY_DYNAMIC_DISPATCH(RotateHalves)(input, cosines, sines, direction, output, half);
}

float Dot(Array left, Array right, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(Dot)(left, right, count);
}

void SumSquaresByBlock(Array values, std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(SumSquaresByBlock)(values, sums);
}

}  // namespace ballast::kernels::simd
#endif
