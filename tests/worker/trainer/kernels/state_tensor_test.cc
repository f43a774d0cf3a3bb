#include "worker/trainer/kernels/args/state_tensor.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <array>
#include <tuple>
#include <utility>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"
#include "worker/trainer/kernels/adamw.h"

namespace ballast::kernels {
namespace {

using layout::StateFormat;

constexpr std::array kCompact = {StateFormat::kBf16, StateFormat::kFp8};

class Adam {
 public:
  Adam(StateFormat format, int64_t length)
      : tensors_{.weights = {at::zeros({length})},
                 .first_moment = StateTensor::Zeros(format, length, true, at::kCPU),
                 .second_moment = StateTensor::Zeros(format, length, false, at::kCPU)} {}

  void Step(const at::Tensor& gradient, AdamWStep step = {}) {
    tensors_.gradient = gradient;
    step.number = ++steps_;
    step.learning_rate = 1e-3;
    tensors_.rounding_key = layout::RandomKey{1}.With(steps_);
    tensors_.first_index = (int64_t{1} << 32) - 40;
    AdamW({&tensors_, 1}, step);
  }

  at::Tensor weight() const { return tensors_.weights.weight; }
  at::Tensor first() const { return tensors_.first_moment.Read(); }
  at::Tensor second() const { return tensors_.second_moment.Read(); }

 private:
  AdamWTensors tensors_;
  int64_t steps_ = 0;
};

double Mean(const at::Tensor& values) { return values.mean().item<double>(); }

// Halving is exact, so the back ends' fp32 results are equal and they must round them alike.
TEST(StateTensorTest, EachTargetRoundsExactlyAsTheReferenceDoes) {
  at::set_num_threads(3);
  for (const StateFormat format : kCompact) {
    for (const int64_t length : {1, 7, 127, 128, 129, 40'001}) {
      const auto run = [&] {
        Adam adam(format, length);
        const at::Tensor scale = TestScales(0, {length}, 6);
        for (int step = 0; step < 6; ++step) {
          adam.Step((TestValues(1 + step, {length}) * scale).to(at::kBFloat16),
                    {.beta1 = 0.5, .beta2 = 0.5});
        }
        return adam;
      };
      const Adam expected = OnReferenceBackend(run);
      ForEachVectorTarget([&] {
        const Adam actual = run();
        EXPECT_TRUE(actual.first().equal(expected.first())) << length;
        EXPECT_TRUE(actual.second().equal(expected.second())) << length;
        // A weight is the sum of six updates, each of about the learning rate.
        ExpectWithin(actual.weight(), expected.weight(), at::full({}, 6e-3 * kBackendTolerance));
      });
    }
  }
}

TEST(StateTensorTest, RoundingGoesToANeighbourAndHasNoBias) {
  // 1.3 lies between 1.25 and 1.375 with three fraction bits, and 1.296875 and 1.3046875 with
  // seven.
  for (const auto& [format, below, above] : {std::tuple{StateFormat::kFp8, 1.25, 1.375},
                                             std::tuple{StateFormat::kBf16, 1.296875, 1.3046875}}) {
    Adam adam(format, 100'000);
    adam.Step(at::full({100'000}, -1.3), {.beta1 = 0, .beta2 = 0});
    EXPECT_TRUE(((adam.first() == -below) | (adam.first() == -above)).all().item<bool>());
    EXPECT_NEAR(Mean(adam.first()), -1.3, (above - below) / 100);
    EXPECT_NEAR(Mean(adam.second()), 1.69, (above - below) / 100);
  }
}

// Each step should lower the second moment by a thousandth, far less than either format resolves.
TEST(StateTensorTest, ASecondMomentFollowsWhenGradientsFallTenfold) {
  constexpr int64_t kLength = 4096;
  for (const auto& [format, spread] :
       {std::pair{StateFormat::kBf16, 0.06}, {StateFormat::kFp8, 0.3}}) {
    Adam exact(StateFormat::kFp32, kLength);
    Adam compact(format, kLength);
    const at::Tensor scale = TestScales(0, {kLength}, 1.44);
    for (int step = 1; step <= 8000; ++step) {
      const at::Tensor gradient = TestValues(step, {kLength}) * scale * (step <= 2000 ? 1 : 0.1);
      exact.Step(gradient);
      compact.Step(gradient);
      if (step % 1000 != 0) continue;
      const at::Tensor ratio = compact.second() / exact.second();
      EXPECT_NEAR(Mean(ratio), 1, 0.03) << step;
      EXPECT_LT(Mean((ratio - 1).abs()), 1.5 * spread) << step;
    }
    // The expected value is about 0.01 + 0.99 x 0.999^6000 x (1 - 0.999^2000).
    EXPECT_NEAR(Mean(compact.second() / scale.square()), 0.0121, 0.0005);
  }
}

TEST(StateTensorTest, ASmallSecondMomentBesideALargeOneNeverBecomesZero) {
  Adam exact(StateFormat::kFp32, 128);
  Adam compact(StateFormat::kFp8, 128);
  // The gradients fall geometrically from 1 to 1e-12.
  const at::Tensor gradient = at::empty({128});
  double value = 1;
  for (int64_t i = 0; i < 128; ++i, value *= 0.8044736266284181) gradient[i] = value;
  for (int step = 0; step < 50; ++step) {
    // Without a gradient, a second moment that was lost would let the first blow the step up.
    exact.Step(gradient * (step < 40 ? 1 : 0), {.epsilon = 1e-30});
    compact.Step(gradient * (step < 40 ? 1 : 0), {.epsilon = 1e-30});
    ASSERT_GT(compact.second().min().item<double>(), 0);
  }
  const at::Tensor moved = compact.weight() / exact.weight();
  EXPECT_LT(moved.max().item<double>(), 1.5);
  EXPECT_NEAR(Mean(moved.slice(0, 0, 40)), 1, 0.1) << "gradients down to 2e-4 of the largest";
}

}  // namespace
}  // namespace ballast::kernels
