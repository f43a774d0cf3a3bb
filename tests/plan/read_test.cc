#include "worker/trainer/from_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace ballast::trainer {
namespace {

TEST(FromPlanTest, APatchFromANewerCoordinatorIsRefusedByName) {
  v1::Plan plan;
  plan.add_patches()->mutable_master_weights();
  EXPECT_TRUE(CheckPatchesAreKnown(plan).ok());

  // Feature "f", target "t", and an empty message in field 999.
  const std::string newer{'\x0A', 1, 'f', '\x12', 1, 't', '\xBA', '\x3E', 0};
  ASSERT_TRUE(plan.add_patches()->ParseFromString(newer));
  EXPECT_THAT(CheckPatchesAreKnown(plan).message(),
              testing::HasSubstr("does not know the patch 't' of the feature 'f'"));
}

}  // namespace
}  // namespace ballast::trainer
