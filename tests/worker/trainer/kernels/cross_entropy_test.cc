#include "worker/trainer/kernels/cross_entropy.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(CrossEntropyTest, TheSoftmaxKeepsEachTermsPrecisionAndEveryNaN) {
  const at::Tensor logits = (at::arange(-4000, 1, at::kLong).to(at::kFloat) / 500).unsqueeze(0);
  const at::Tensor expected = logits.to(at::kDouble).softmax(1).slice(1, 1);
  ForEachVectorTarget([&] {
    const at::Tensor gradient = logits.clone();
    CrossEntropyInPlace(gradient, at::zeros({1}, at::kLong), 1);
    EXPECT_TRUE(gradient.slice(1, 1).to(at::kDouble).allclose(expected, 2e-6, 0));
    for (const int64_t place : {0, 9, 4000}) {
      for (const float bad : {std::nanf(""), std::numeric_limits<float>::infinity()}) {
        const at::Tensor spoilt = logits.clone();
        spoilt[0][place] = bad;
        EXPECT_FALSE(LogSumExp(spoilt).isfinite().item<bool>());
      }
    }
  });
}

}  // namespace
}  // namespace ballast::kernels
