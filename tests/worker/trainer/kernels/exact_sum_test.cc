#include "worker/trainer/kernels/args/exact_sum.h"

#include <gtest/gtest.h>

#include <limits>

namespace ballast::kernels {
namespace {

TEST(ExactSumTest, LosesNothingInAnyOrder) {
  ExactSum sum;
  sum.Add(0x1p30F);
  for (int i = 0; i < 1 << 20; ++i) sum.Add(0x1p-20F);
  EXPECT_EQ(sum.Value(), 0x1p30 + 1);
  ExactSum tiny;
  tiny.Add(std::numeric_limits<float>::denorm_min());
  tiny.Add(0);
  EXPECT_EQ(tiny.Value(), 0x1p-149);
  tiny.Add(-std::numeric_limits<float>::quiet_NaN());
  sum.AddWords(tiny.words());
  EXPECT_EQ(sum.Value(), std::numeric_limits<double>::infinity());
}

}  // namespace
}  // namespace ballast::kernels
