#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <cstdint>

#include "hwy/targets.h"
#include "worker/trainer/selftest/test_values.h"

namespace ballast {

using selftest::Magnitude;
using selftest::TestIndices;
using selftest::TestValues;
using selftest::UnitRoundoff;

// Returns about log-normal fp32 values, whose base-2 logarithms have the given standard deviation.
// They are made from their bits, because the results of exp differ between CPUs.
inline at::Tensor TestScales(uint64_t seed, at::IntArrayRef sizes, double deviation) {
  const at::Tensor exponents = (TestValues(seed, sizes) * (deviation * 0x1p23)).to(at::kInt);
  return (exponents + (127 << 23)).view(at::kFloat);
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
