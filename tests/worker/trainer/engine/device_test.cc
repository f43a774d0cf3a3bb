// The engine on a GPU, or without one on the simulated device, against the CPU.

#include <gmock/gmock.h>

#include "tests/support/engine/simulated_device.h"
#include "tests/support/engine/small_moe.h"

namespace ballast::trainer {
namespace {

using distributed::Communicator;

constexpr Ranks kOneDevice{.on_device = true};

EngineConfig WithoutDropout(EngineConfig config) {
  config.model.hidden_dropout = config.model.attention_dropout = 0;
  return config;
}

EngineConfig WithDocumentsAndScales(EngineConfig config) {
  config.model.documents = {
      .eod_id = 7, .reset_attention = true, .reset_positions = true, .mask_loss = true};
  config.model.scales = {.words = 2, .logits = 0.5, .logit_cap = 3};
  config.model.shape.max_position_embeddings = kSequence;
  return config;
}

EngineConfig WithLatentAttention(EngineConfig config) {
  config.model.shape.key_value_heads = config.model.shape.heads;
  config.model.shape.latent = {
      .q_lora_rank = 9, .kv_lora_rank = 7, .qk_nope_head_dim = 2, .v_head_dim = 5};
  config.model.rope = {.dims = 4, .first_dim = 2, .interleaved = true};
  return config;
}

EngineConfig WithRecompute(EngineConfig config) {
  config.model.recomputed_groups = {{0, 1}};
  config.model.layers_recomputing_activation = {1};
  return config;
}

EngineConfig InBf16(EngineConfig config) {
  config.model.bf16 = true;
  config.optimizer.residual_masters = true;
  return config;
}

void ExpectTheSameJob(const Record& actual, const Record& expected) {
  EXPECT_THAT(actual.Losses(), testing::Pointwise(testing::DoubleNear(1e-4), expected.Losses()));
  EXPECT_NEAR(actual.steps[0].loss(kAuxLoss), expected.steps[0].loss(kAuxLoss), 1e-5);
  EXPECT_NEAR(actual.steps[0].loss(kZLoss), expected.steps[0].loss(kZLoss), 1e-4);
  EXPECT_NEAR(actual.steps[0].gradient_norm, expected.steps[0].gradient_norm, 1e-4);
  EXPECT_EQ(ExpertTokens(actual.steps[0]), ExpertTokens(expected.steps[0]));
  ExpectClose(actual.first_gradients.values(), expected.first_gradients.values(), 1e-4);
  ExpectClose(actual.masters.values(), expected.masters.values(), 1e-2);
}

using DeviceTest = EngineTest;

TEST_F(DeviceTest, StartsFromTheCpusWeights) {
  for (const EngineConfig& config : {SmallMoe(), InBf16(SmallMoe())}) {
    EXPECT_EQ(Train(config, kOneDevice, 0)->digest, Train(config, {}, 0)->digest);
  }
}

TEST_F(DeviceTest, TrainsEachKindOfModelAsTheCpuDoes) {
  for (int number = 0;
       const EngineConfig& config :
       {SmallMoe(), WithRecompute(WithoutDropout(SmallMoe())), WithEveryRouterOption(SmallMoe()),
        WithDocumentsAndScales(WithoutDropout(SmallMoe())),
        WithLatentAttention(WithoutDropout(SmallMoe()))}) {
    SCOPED_TRACE(number++);
    ExpectTheSameJob(*Train(config, kOneDevice, 2), *Train(config, {}, 2));
  }
}

// Rounding changes some tokens' experts, so only the sums compare.
TEST_F(DeviceTest, TrainsInBf16WithCompactState) {
  EngineConfig config = InBf16(WithoutDropout(SmallMoe()));
  config.optimizer.first_moment = config.optimizer.second_moment = layout::StateFormat::kFp8;
  for (const bool bf16_gradients : {false, true}) {
    config.model.bf16_gradients = bf16_gradients;
    const auto expected = Train(config, {}, 3);
    const auto actual = Train(config, kOneDevice, 3);
    EXPECT_THAT(actual->Losses(),
                testing::Pointwise(testing::DoubleNear(0.03), expected->Losses()));
    EXPECT_NEAR(actual->steps[0].gradient_norm / expected->steps[0].gradient_norm, 1, 0.03);
  }
}

TEST_F(DeviceTest, EachLayoutTrainsAsOneCpuRankDoes) {
  const auto expected = Train(SmallMoe(), {}, 2);
  const auto migrate = [](int64_t step, Engine& engine, Communicator&) {
    if (step == 1) RotateExperts(engine);
  };
  EngineConfig config = WithOverlap(SmallMoe());
  ExpectTheSameJob(*Train(config, {4, 2, 1, 1, true}, 2, migrate), *expected);
  ExpectTheSameJob(*Train(config, {2, 1, 1, 2, true}, 2), *expected);
  config.model.sequence_parallel = true;
  ExpectTheSameJob(*Train(config, {2, 2, 2, 1, true}, 2), *expected);
  config = SmallMoe();
  config.model.spare_slots = 1;
  ExpectTheSameJob(*Train(config, {2, 2, 1, 1, true}, 2), *expected);
}

TEST_F(DeviceTest, EvaluatesAsTheCpuDoes) {
  std::vector<double> losses;
  for (const bool on_device : {false, true}) {
    RunRanks(
        {},
        [&](Communicator& communicator) {
          losses.push_back(
              *Engine(SmallMoe(), communicator).Evaluate(GlobalBatch(0, communicator)));
        },
        on_device);
  }
  EXPECT_THAT(losses, testing::ElementsAre(testing::Gt(3), testing::DoubleNear(losses[0], 1e-5)));
}

TEST_F(DeviceTest, TheSimulatedOneIsAsStrictAsAGpu) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "There is a real one.";
  const at::Tensor on_host = SamplesFrom(0).tokens.flatten();
  const int64_t before = simulated::WaitsSoFar();
  const at::Tensor on_device = on_host.to(TestDevice());
  EXPECT_THROW(on_device.add(on_host), c10::Error);
  EXPECT_EQ(on_device.bincount().sum().item<int64_t>(), on_host.numel());
  EXPECT_EQ(simulated::WaitsSoFar() - before, 3);  // The copy, the counts' length and the item.
}

TEST_F(DeviceTest, AStepWaitsOnceForEachRoutingAndTwiceAtItsEnd) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "Only the simulated device counts waits.";
  const auto waits_in_a_step = [](const EngineConfig& config) {
    std::vector<int64_t> before;
    Train(config, kOneDevice, 3,
          [&](int64_t, Engine&, Communicator&) { before.push_back(simulated::WaitsSoFar()); });
    return before.at(2) - before.at(1);  // The test itself reads the first step's gradients.
  };
  EngineConfig config = WithDocumentsAndScales(InBf16(WithEveryRouterOption(SmallMoe())));
  config.model.router.capacity_factor = 0;
  EXPECT_EQ(waits_in_a_step(config), 2 * kGlobalBatch / kMicroBatch + 2);
  config = WithRecompute(WithoutDropout(SmallMoe()));
  config.model.shape.experts = 0;
  config.model.shape.ffn = 31;
  EXPECT_EQ(waits_in_a_step(config), 2);
}

}  // namespace
}  // namespace ballast::trainer
