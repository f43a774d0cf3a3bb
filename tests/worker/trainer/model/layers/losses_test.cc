#include "worker/trainer/model/layers/losses.h"

#include <ATen/ops/full.h>
#include <gmock/gmock.h>

#include "plan/config/loss_terms.h"

namespace ballast::model {
namespace {

TEST(LossesTest, SumsByNameAndAveragesOverMicroBatchesAndMoeLayers) {
  const Losses losses({kLmLoss, kSeqAuxLoss.Times(0.1), kZLoss}, at::kCPU);
  losses.Add(kLmLoss, at::full({}, 3.0));
  losses.Add(kLmLoss, at::full({}, 5.0));
  losses.Add(kAuxLoss, at::full({}, 16.0).requires_grad_());
  losses.Scale(0.5, 4);
  EXPECT_THAT(losses.Read(), testing::ElementsAre(4, 2, 0));
}

TEST(LossesTest, RefusesATermThatTheJobDoesNotHave) {
  const Losses losses({kLmLoss}, at::kCPU);
  EXPECT_THROW(losses.Add(kZLoss, at::full({}, 1.0)), c10::Error);
}

}  // namespace
}  // namespace ballast::model
