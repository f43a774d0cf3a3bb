#include "worker/trainer/loop/step_event.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace ballast::trainer {
namespace {

TEST(StepEventTest, EachEntrySetsTheFieldThatItNames) {
  v1::StepEvent step;
  SetLossesAndMetrics({.losses = {{.name = kZLoss.name, .value = 0.5}},
                       .metrics = {{.name = "gathers_out_of_order", .value = 3},
                                   {.name = "tokens_dropped", .value = 0x1p40}}},
                      step);
  EXPECT_EQ(step.z_loss(), 0.5);
  EXPECT_EQ(step.gathers_out_of_order(), 3);
  EXPECT_EQ(step.tokens_dropped(), int64_t{1} << 40);
}

TEST(StepEventTest, AnEntryWithoutANumericFieldIsNeverDroppedSilently) {
  for (const char* name : {"no_such_field", "rank_tokens", "skipped"}) {
    v1::StepEvent step;
    EXPECT_THROW(SetLossesAndMetrics({.metrics = {{.name = name}}}, step), std::logic_error)
        << name;
  }
}

}  // namespace
}  // namespace ballast::trainer
