#include "plan/read.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace ballast::plan {
namespace {

TEST(ReadPlanTest, APatchFromANewerCoordinatorIsRefusedByName) {
  v1::Plan plan;
  plan.add_patches()->mutable_master_weights();
  EXPECT_TRUE(CheckPatchesAreKnown(plan).ok());

  // Feature "f", target "t", and an empty message in field 999.
  const std::string newer{'\x0A', 1, 'f', '\x12', 1, 't', '\xBA', '\x3E', 0};
  ASSERT_TRUE(plan.add_patches()->ParseFromString(newer));
  EXPECT_THAT(CheckPatchesAreKnown(plan).message(),
              testing::HasSubstr("does not know the patch 't' of the feature 'f'"));
}

TEST(ReadPlanTest, OnlyLossTermsThatAJobComputesAreListed) {
  v1::Plan plan;
  plan.mutable_args()->set_num_layers(2);
  plan.mutable_args()->set_num_experts(4);
  v1::RouterPatch& router = *plan.add_patches()->mutable_router();
  router.set_aux_loss_weight(0.25);
  router.set_aux_loss_per_sequence(true);
  using testing::ElementsAre;
  using testing::FieldsAre;
  const auto lm_loss = FieldsAre("lm_loss", "lm loss", false, 1);
  EXPECT_THAT(ModelConfigOf(plan).loss_terms,
              ElementsAre(lm_loss, FieldsAre("aux_loss", "seq_load_balancing_loss", true, 0.25)));

  v1::LayerSpecPatch& spec = *plan.add_patches()->mutable_layer_spec();
  spec.add_dense_layers(1);
  spec.add_dense_layers(2);
  EXPECT_THAT(ModelConfigOf(plan).loss_terms, ElementsAre(lm_loss));
}

}  // namespace
}  // namespace ballast::plan
