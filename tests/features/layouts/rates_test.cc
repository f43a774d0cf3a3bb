#include "features/layouts/rates.h"

#include <gtest/gtest.h>

namespace ballast::features::layouts {
namespace {

TEST(RatesTest, Bf16InstructionsSpeedUpOnlyABf16JobThatStatesNoRate) {
  const auto tflops = [](bool bf16, bool has_instructions, const v1::RateSettings& given = {}) {
    JobConfig job;
    job.engine.model.bf16 = bf16;
    v1::Facts facts;
    facts.set_multiplies_bf16(has_instructions);
    return AssumeRates(given, job, facts, false).tflops();
  };
  EXPECT_GT(tflops(true, true), 3 * tflops(true, false));
  EXPECT_EQ(tflops(false, true), tflops(false, false));
  v1::RateSettings given;
  given.set_tflops(5);
  EXPECT_EQ(tflops(true, true, given), 5);
}

}  // namespace
}  // namespace ballast::features::layouts
