#pragma once

#include <ATen/TensorOperators.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "hwy/targets.h"

namespace ballast {

// Relative to the largest magnitude. One bf16 step is up to 2^-7 of a value.
inline void ExpectNear(const at::Tensor& actual, const at::Tensor& expected, double tolerance = 0) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  if (expected.numel() == 0) return;
  if (tolerance == 0) tolerance = actual.scalar_type() == at::kBFloat16 ? 0x1p-7 : 1e-5;
  const double scale = std::max(1e-1, expected.abs().max().item<double>());
  EXPECT_LE((actual.to(at::kCPU, at::kDouble) - expected).abs().max().item<double>(),
            tolerance * scale);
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
