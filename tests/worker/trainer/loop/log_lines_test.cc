#include <array>
#include <cmath>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {
namespace {

using ::testing::EndsWith;

TEST(LogLinesTest, TheIntervalLineAveragesTheStepsThatCounted) {
  IntervalLog log(/*train_iters=*/200, /*with_throughput=*/false);
  v1::StepEvent step;
  step.set_next_learning_rate(1e-3);
  step.set_global_batch_size(8);
  step.set_grad_norm(0.5);
  step.set_seconds(0.25);
  for (const double loss : {3.0, std::nan(""), 2.0}) {
    step.set_iteration(step.iteration() + 1);
    step.set_skipped(std::isnan(loss));
    log.Add(step, std::array{StepMetric{.label = kLmLoss.label, .value = loss},
                             StepMetric{.label = kAuxLoss.label, .value = 1.25}});
  }
  EXPECT_THAT(log.TakeLine(absl::UnixEpoch(), 24),
              EndsWith("] iteration        3/     200 | consumed samples:           24 |"
                       " elapsed time per iteration (ms): 250.0 | learning rate: 1.000000E-03 |"
                       " global batch size:     8 | lm loss: 2.500000E+00 |"
                       " load_balancing_loss: 1.250000E+00 | loss scale: 1.0 | grad norm: 0.500 |"
                       " number of skipped iterations:   1 | number of nan iterations:   1 |"));
}

TEST(LogLinesTest, TheLoadLineHasMindSpeedsFigures) {
  EXPECT_THAT(ExpertLoadLine("before expert placement", 50, {4, 1, 2, 3}, std::array{250.0, 50.0}),
              EndsWith("rank: 4 | dp: 0 | pp: 1 | vpp: 2 | tp: 0 | ep: 0 | chunk: 2 | "
                       "layer: 3 | min: 50.00 | max: 250.00 | std: 141.42 | load: [250, 50]"));
}

}  // namespace
}  // namespace ballast::trainer
