#include <cstdint>
#include <random>
#include <string>

#include <gmock/gmock.h>

#include "absl/status/statusor.h"
#include "plan/batch_sizes.h"

namespace ballast::plan {

namespace {

using testing::HasSubstr;

absl::StatusOr<BatchSchedule> StepScheduleOf(const std::string& text) {
  v1::Args args;
  args.set_seq_length(4096);
  args.add_step_batch_size_schedule(text);
  return BatchScheduleOf(args);
}

// There are 126 increases, one in every 300,000 / 126 = 2,380.95 samples.
TEST(BatchSizesTest, ARampGrowsByAStepAtEqualIntervals) {
  v1::Args args;
  args.set_global_batch_size(1024);
  for (const char* word : {"16", "8", "300000"}) args.add_rampup_batch_size(word);
  const BatchSchedule ramp = BatchScheduleOf(args).value();
  EXPECT_EQ(ramp.SizeAt(2380), 16);
  EXPECT_EQ(ramp.SizeAt(2381), 24);
  EXPECT_EQ(ramp.SizeAt(5000), 32);
  EXPECT_EQ(ramp.SizeAt(299'999), 1016);
  EXPECT_EQ(ramp.SizeAt(300'000), 1024);
  EXPECT_EQ(ramp.CommonDivisor(0), 8);
  EXPECT_EQ(ramp.CommonDivisor(300'000), 1024);
}

// 250 billion tokens are 61,035,156.25 samples.
TEST(BatchSizesTest, ThresholdsCountTokensInAnyOrder) {
  const BatchSchedule steps = StepScheduleOf("250b:1536, 0:768").value();
  EXPECT_EQ(steps.SizeAt(61'035'155), 768);
  EXPECT_EQ(steps.SizeAt(61'035'156), 1536);
  EXPECT_THAT(StepScheduleOf("1M:8").status().message(), HasSubstr("no size for the start"));
  EXPECT_THAT(StepScheduleOf("0:8 100:16").status().message(), HasSubstr("count tokens"));
  for (const char* faulty : {"0:0", "0", "0:x", "nan:4", "0:4 1e30T:8", "0:3B"})
    EXPECT_THAT(StepScheduleOf(faulty).status().message(), HasSubstr("TOKENS:SIZE")) << faulty;
}

TEST(BatchSizesTest, ManyStepsAtOnceAreOneStepAtATime) {
  std::mt19937 random(1);
  const auto up_to = [&random](int64_t most) { return 1 + static_cast<int64_t>(random()) % most; };
  for (int round = 0; round < 200; ++round) {
    BatchSchedule schedule{{{0, up_to(9)}}};
    for (int i = 0; i < 4; ++i)
      schedule.phases.push_back({schedule.phases.back().first_sample + up_to(20), up_to(9)});
    const int64_t start = up_to(30) - 1;
    for (int64_t steps = 0, consumed = start; steps < 30; ++steps) {
      ASSERT_EQ(schedule.Advance(start, steps), consumed);
      ASSERT_EQ(schedule.StepsToReach(start, consumed), steps);
      ASSERT_EQ(schedule.StepsToReach(start, consumed + 1), steps + 1);
      consumed += schedule.SizeAt(consumed);
    }
  }
}

}  // namespace

}  // namespace ballast::plan
