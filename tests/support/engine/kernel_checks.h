#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <span>

#include "hwy/targets.h"
#include "layout/random_key.h"

namespace ballast {

// Returns about standard normal values that depend on the seed and the position alone. Unlike those
// of at::randn, they are the same on every CPU and in any order of tests. Each is the centred sum
// of twelve uniform 20-bit integers, which fp32 holds exactly, and lies between -6 and 6.
inline at::Tensor TestValues(uint64_t seed, at::IntArrayRef sizes,
                             at::ScalarType type = at::kFloat) {
  constexpr int64_t kMask = (1 << 20) - 1;
  const at::Tensor values = at::empty(sizes, at::kFloat);
  uint64_t counter = layout::RandomKey{}.With(seed).value;
  for (float& value : std::span(values.data_ptr<float>(), values.numel())) {
    int64_t sum = -6 * kMask;
    for (int i = 0; i < 4; ++i) {
      const auto bits = static_cast<int64_t>(layout::Mix64(counter += 0x9E3779B97F4A7C15ULL));
      sum += (bits & kMask) + (bits >> 20 & kMask) + (bits >> 40 & kMask);
    }
    value = static_cast<float>(sum) * 0x1p-20F;
  }
  return values.to(type);
}

// Returns about uniform int64 values in [0, end), which are as reproducible as `TestValues`.
inline at::Tensor TestIndices(uint64_t seed, at::IntArrayRef sizes, int64_t end) {
  return (TestValues(seed, sizes) * 0x1p20).to(at::kLong).remainder(end);
}

// Returns about log-normal fp32 values, whose base-2 logarithms have the given standard deviation.
// They are made from their bits, because the results of exp differ between CPUs.
inline at::Tensor TestScales(uint64_t seed, at::IntArrayRef sizes, double deviation) {
  const at::Tensor exponents = (TestValues(seed, sizes) * (deviation * 0x1p23)).to(at::kInt);
  return (exponents + (127 << 23)).view(at::kFloat);
}

// The largest relative error of one rounding to fp32 or bf16.
inline double UnitRoundoff(at::ScalarType type) { return type == at::kBFloat16 ? 0x1p-8 : 0x1p-24; }

// Returns the absolute values in double precision, from which tests compute error bounds.
inline at::Tensor Magnitude(const at::Tensor& values) {
  return values.detach().to(at::kCPU, at::kDouble).abs();
}

// Expects |actual - expected| <= bound in every element, which a NaN never meets. Derive the bound
// from the operands: where terms cancel, a result is far smaller than its rounding error allows.
inline void ExpectWithin(const at::Tensor& actual, const at::Tensor& expected,
                         const at::Tensor& bound) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  const at::Tensor error = Magnitude(actual.to(at::kCPU, at::kDouble) - expected);
  const at::Tensor outside = (error <= bound).logical_not();
  EXPECT_EQ(outside.sum().item<int64_t>(), 0)
      << "The worst error is " << (error / bound).masked_select(outside).max().item<double>()
      << " times its bound.";
}

// Runs `body` once for each Highway target that was built and that this CPU can run.
template <typename Body>
void ForEachVectorTarget(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace ballast
