#include "worker/trainer/kernels/random.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(RandomTest, BackendsAgree) {
  ExpectBackendsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor x = TestValues(1, {70, width}, type);
    const at::Tensor residual = TestValues(2, {70, width}, type);
    const at::Tensor kept = Magnitude(x) / 0.75;
    const at::Tensor normal = at::empty({width * 100}, type);
    FillNormal({4}, (int64_t{1} << 32) - width * 100, 0.5, normal);
    // A normal value is a cosine times a radius of less than six standard deviations.
    return KernelResults{{DropoutAdd({0.25, {1}, 40}, x, residual), kept + Magnitude(residual)},
                         {DropoutAdd({0.25, {1}, 40}, x, {}), kept},
                         {DropoutAdd({}, x, x), 2 * Magnitude(x)},
                         {normal, at::full({}, 6 * 0.5)}};
  });
}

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
