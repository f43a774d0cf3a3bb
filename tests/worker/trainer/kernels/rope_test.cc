#include "worker/trainer/kernels/rope.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(RopeTest, TheTableHoldsEachPositionTimesEachFrequency) {
  // The frequencies are 100^0 and 100^-0.5.
  const RopeTable table = MakeRopeTable(20, {.base = 100, .dims = 4});
  const at::Tensor angles = at::arange(20, at::kDouble).outer(at::tensor({1.0, 0.1}, at::kDouble));
  ExpectWithin(table.cosines, angles.cos(), (1 + angles) * kBackendTolerance);
  ExpectWithin(table.sines, angles.sin(), (1 + angles) * kBackendTolerance);
}

}  // namespace
}  // namespace ballast::kernels
