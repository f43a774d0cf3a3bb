#include "worker/trainer/kernels/adamw.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <tuple>
#include <vector>

#include "tests/support/engine/kernel_checks.h"
#include "tests/support/engine/ranks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

enum class Masters { kInWeight, kSeparate, kResidual };

AdamWTensors StateOf(const at::Tensor& masters, Masters kind) {
  MasterWeights weights{.weight = masters.clone()};
  if (kind != Masters::kInWeight) std::tie(weights.weight, weights.residual) = SplitMaster(masters);
  if (kind == Masters::kSeparate) weights = {.weight = weights.weight, .master = masters.clone()};
  return {.weights = weights,
          .gradient = at::zeros_like(masters),
          .first_moment = {at::zeros_like(masters)},
          .second_moment = {at::zeros_like(masters)},
          .ema = masters.clone()};
}

// Row 0 of `inputs` has the initial masters, and each further row has one step's gradient.
AdamWTensors AfterSteps(const at::Tensor& inputs, Masters kind) {
  AdamWTensors tensors = StateOf(inputs[0], kind);
  for (int64_t step = 1; step < inputs.size(0); ++step) {
    tensors.gradient.copy_(inputs[step]);
    AdamW({&tensors, 1}, {.number = step,
                          .learning_rate = 0.01,
                          .weight_decay = 0.1,
                          .gradient_scale = 0.5,
                          .ema_decay = 0.3});
  }
  return tensors;
}

// Returns all 65,536 high halves, each with the low halves at which the rounding changes.
at::Tensor EdgePatterns() {
  const at::Tensor lows = at::tensor({0x0000, 0x7FFF, 0x8000, 0x8001, 0xFFFF}, at::kLong);
  return (at::arange(65536, at::kLong).unsqueeze(1) * 65536 + lows).flatten().to(at::kInt);
}

TEST(MasterSplitTest, GivesTheDocumentedHalves) {
  const struct {
    uint32_t master;
    uint16_t weight, residual;
  } cases[] = {{0x3F800000, 0x3F80, 0x8000}, {0x3DCCCCCD, 0x3DCD, 0x4CCD},
               {0x3F808000, 0x3F81, 0x0000}, {0xBF808000, 0xBF81, 0x0000},
               {0x7F7FFFFF, 0x7F80, 0x7FFF}, {0x7F800001, 0x7F80, 0x8001},
               {0xFFFFFFFF, 0x0000, 0x7FFF}};
  for (const auto& c : cases) {
    const auto [weight, residual] =
        SplitMaster(at::tensor(std::bit_cast<int32_t>(c.master)).view(at::kFloat));
    EXPECT_EQ(*static_cast<uint16_t*>(weight.data_ptr()), c.weight) << c.master;
    EXPECT_EQ(*static_cast<uint16_t*>(residual.data_ptr()), c.residual) << c.master;
  }
}

TEST(MasterSplitTest, ReturnsEveryBitPattern) {
  const at::Tensor bits = EdgePatterns();
  const auto [weight, residual] = SplitMaster(bits.view(at::kFloat));
  EXPECT_TRUE(JoinMaster(weight, residual).view(at::kInt).equal(bits));
}

// A step with a learning rate of 0 joins and splits each master, and must change nothing.
TEST(MasterSplitTest, TheFusedPassJoinsAndSplitsByTheSameRule) {
  const at::Tensor all = EdgePatterns().view(at::kFloat);
  const at::Tensor masters = all.masked_select(~all.isnan());
  const auto [weight, residual] = SplitMaster(masters);
  ForEachVectorTarget([&] {
    for (const Masters kind : {Masters::kSeparate, Masters::kResidual}) {
      const AdamWTensors tensors = StateOf(masters, kind);
      AdamW({&tensors, 1}, {});
      EXPECT_TRUE(tensors.weights.weight.view(at::kShort).equal(weight.view(at::kShort)));
      EXPECT_TRUE(tensors.weights.Read().view(at::kInt).equal(masters.view(at::kInt)));
    }
  });
}

TEST(AdamWTest, GivesTheWorkedValues) {
  const AdamWTensors tensors = StateOf(at::ones({1}), Masters::kResidual);
  int64_t number = 0;
  for (const auto& [gradient, expected, ema] :
       {std::tuple{0.5, 0.899000, 0.917364}, std::tuple{-0.25, 0.871467, 0.882941}}) {
    tensors.gradient.fill_(gradient);
    AdamW({&tensors, 1},
          {.number = ++number, .learning_rate = 0.1, .weight_decay = 0.01, .ema_decay = 0.9999});
    EXPECT_NEAR(tensors.ema.item<double>(), ema, 1e-6);
    EXPECT_NEAR(tensors.weights.Read().item<double>(), expected, 1e-6);
  }
}

TEST(AdamWTest, EachTargetAgreesWithTheReferenceAndStoresMastersAlike) {
  at::set_num_threads(3);
  for (const int64_t length : {1, 7, 31, 32, 33, 127, 129, 50'001}) {
    SCOPED_TRACE(length);
    const at::Tensor inputs = TestValues(length, {6, length});
    const AdamWTensors expected =
        OnReferenceBackend([&] { return AfterSteps(inputs, Masters::kResidual); });
    // A master is its initial value plus five updates of about 0.01. A first moment is the sum of
    // the gradients, each times at most 0.05. In a second moment nothing cancels.
    constexpr double kTolerance = 1e-6;
    const at::Tensor master_bound = (Magnitude(inputs[0]) + 0.1) * kTolerance;
    const at::Tensor first_bound = Magnitude(inputs.slice(0, 1)).sum(0) * 0.05 * kTolerance;
    const at::Tensor second_bound = Magnitude(expected.second_moment.values) * 2 * kTolerance;
    ForEachVectorTarget([&] {
      const AdamWTensors reused = AfterSteps(inputs, Masters::kResidual);
      ExpectWithin(reused.weights.Read(), expected.weights.Read(), master_bound);
      ExpectWithin(reused.first_moment.values, expected.first_moment.values, first_bound);
      ExpectWithin(reused.second_moment.values, expected.second_moment.values, second_bound);
      ExpectWithin(reused.ema, expected.ema, master_bound);
      const MasterWeights separate = AfterSteps(inputs, Masters::kSeparate).weights;
      EXPECT_TRUE(separate.master.equal(reused.weights.Read()));
      EXPECT_TRUE(separate.weight.equal(reused.weights.weight));
      EXPECT_TRUE(AfterSteps(inputs, Masters::kInWeight).weights.weight.equal(separate.master));
    });
  }
}

// Returns all of the state after three steps, as bytes.
at::Tensor StateAfter(Masters kind, layout::StateFormat format, at::ScalarType gradient_type,
                      at::Device device) {
  constexpr int64_t kLength = 4400;
  AdamWTensors tensors = StateOf(TestValues(0, {kLength}).to(device), kind);
  tensors.first_moment = StateTensor::Zeros(format, kLength, true, device);
  tensors.second_moment = StateTensor::Zeros(format, kLength, false, device);
  for (int64_t step = 1; step <= 3; ++step) {
    tensors.gradient = (TestValues(step, {kLength}) * TestScales(10 + step, {kLength}, 6))
                           .to(device, gradient_type);
    tensors.rounding_key = layout::RandomKey{}.With(step);
    tensors.first_index = (int64_t{1} << 32) - 512;
    AdamW({&tensors, 1}, {.number = step,
                          .learning_rate = 0.01,
                          .weight_decay = 0.1,
                          .gradient_scale = 0.5,
                          .ema_decay = 0.3});
  }
  std::vector<at::Tensor> bytes;
  for (const at::Tensor& array :
       {tensors.weights.weight, tensors.weights.Read(), tensors.ema, tensors.first_moment.values,
        tensors.second_moment.values, tensors.first_moment.Read(), tensors.second_moment.Read()}) {
    bytes.push_back(array.cpu().view(at::kByte));
  }
  return at::cat(bytes);
}

TEST(AdamWTest, TheGpusKernelGivesTheCpusBits) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "SSE2 has no fused multiply-add.";
  using Format = layout::StateFormat;
  for (const Masters kind : {Masters::kInWeight, Masters::kSeparate, Masters::kResidual}) {
    for (const Format format : {Format::kFp32, Format::kBf16, Format::kFp8}) {
      for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
        SCOPED_TRACE(testing::Message()
                     << static_cast<int>(kind) << static_cast<int>(format) << type);
        const at::Tensor expected = StateAfter(kind, format, type, at::kCPU);
        EXPECT_TRUE(StateAfter(kind, format, type, TestDevice()).equal(expected));
      }
    }
  }
}

}  // namespace
}  // namespace ballast::kernels
