#include "worker/trainer/kernels/rope.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(RopeTest, BackendsAgree) {
  ExpectBackendsAgree([](int64_t width, at::ScalarType type) {
    const RopeTable table{TestValues(1, {20, width}).clamp(-1, 1),
                          TestValues(2, {20, width}).clamp(-1, 1)};
    const at::Tensor x = TestValues(3, {2, 17, 3, 2 * width}, type);
    const at::Tensor pairs = Magnitude(x) + Magnitude(x).roll(width, 3);
    return KernelResults{
        {ApplyRope(table, x, RopeDirection::kForward), pairs},
        {ApplyRope(table, x, RopeDirection::kBackward), pairs},
        {ApplyRope(table, x, RopeDirection::kForward, at::arange(34, at::kLong) % 7), pairs}};
  });
}

TEST(RopeTest, TheTableHoldsEachPositionTimesEachFrequency) {
  // The frequencies are 100^0 and 100^-0.5.
  const RopeTable table = MakeRopeTable(20, {.base = 100, .dims = 4});
  const at::Tensor angles = at::arange(20, at::kDouble).outer(at::tensor({1.0, 0.1}, at::kDouble));
  ExpectWithin(table.cosines, angles.cos(), (1 + angles) * kBackendTolerance);
  ExpectWithin(table.sines, angles.sin(), (1 + angles) * kBackendTolerance);
}

}  // namespace
}  // namespace ballast::kernels
