#include "worker/trainer/optim/lr_schedule.h"

#include <gtest/gtest.h>

namespace ballast::optim {
namespace {

using Decay = LrSchedule::Decay;
using Wsd = LrSchedule::WsdDecay;

TEST(LrScheduleTest, FollowsMegatronsCurves) {
  const struct {
    Decay decay;
    int64_t consumed;
    double rate;
    Wsd wsd_decay = Wsd::kExponential;
  } cases[] = {
      {Decay::kLinear, 0, 0},
      {Decay::kCosine, 5, 5e-4},
      {Decay::kWsd, 10, 1e-3},
      {Decay::kConstant, 500, 1e-3},
      {Decay::kLinear, 35, 7.75e-4},
      {Decay::kCosine, 35, 8.68198e-4},
      {Decay::kInverseSquareRoot, 35, 5.34522e-4},
      {Decay::kInverseSquareRoot, 111, 1e-4},
      {Decay::kLinear, 110, 1e-4},
      {Decay::kWsd, 90, 1e-3},
      {Decay::kWsd, 100, 4.72792e-4},
      {Decay::kWsd, 95, 1e-4 + 9e-4 * 0.75, Wsd::kLinear},
      {Decay::kWsd, 95, 1e-4 + 9e-4 * 0.853553, Wsd::kCosine},
      {Decay::kWsd, 95, 1e-4 + 9e-4 * 0.5, Wsd::kMinusSqrt},
  };
  for (const auto& c : cases) {
    const LrSchedule schedule{.peak = 1e-3,
                              .minimum = 1e-4,
                              .warmup_samples = 10,
                              .decay_samples = 110,
                              .decay = c.decay,
                              .wsd_samples = 20,
                              .wsd_decay = c.wsd_decay};
    EXPECT_NEAR(LearningRate(schedule, c.consumed), c.rate, 1e-9) << &c - cases;
  }
}

}  // namespace
}  // namespace ballast::optim
