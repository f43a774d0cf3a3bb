#include "worker/trainer/kernels/random.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(RandomTest, DropoutHasItsRateAndDependsOnTheGlobalRow) {
  const at::Tensor ones = at::ones({400, 500});
  const at::Tensor whole = DropoutAdd({0.1, {2}, 0}, ones, {});
  EXPECT_NEAR((whole == 0).to(at::kFloat).mean().item<double>(), 0.1, 0.003);
  EXPECT_NEAR(whole.mean().item<double>(), 1, 0.003);
  EXPECT_TRUE(DropoutAdd({0.1, {2}, 300}, ones.narrow(0, 0, 100), {}).equal(whole.slice(0, 300)));
  for (const int64_t dimension : {0, 1}) {
    const at::Tensor both = (whole == 0) & (whole.roll(1, dimension) == 0);
    EXPECT_NEAR(both.to(at::kFloat).mean().item<double>(), 0.01, 0.001) << "neighbours correlate";
  }
}

TEST(RandomTest, NormalValuesHaveTheNormalMoments) {
  const at::Tensor values = at::empty({1'000'000});
  FillNormal({11}, 0, 1, values);
  EXPECT_NEAR(values.mean().item<double>(), 0, 0.004);
  EXPECT_NEAR(values.square().mean().item<double>(), 1, 0.006);
  EXPECT_NEAR(values.pow(4).mean().item<double>(), 3, 0.04);
  EXPECT_NEAR((values * values.roll(1)).mean().item<double>(), 0, 0.004);
}

}  // namespace
}  // namespace ballast::kernels
