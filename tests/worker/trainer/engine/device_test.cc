// The engine on a GPU, or without one on the simulated device, against the CPU.

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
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

// A GPU draws its own masks for attention alone.
EngineConfig WithHiddenDropoutOnly(EngineConfig config) {
  config.model.attention_dropout = 0;
  return config;
}

// These experts take grouped GEMM.
EngineConfig WithGroupedExperts(EngineConfig config) {
  config.model.bf16 = config.optimizer.residual_masters = true;
  config.model.shape.hidden = 24;
  config.model.shape.expert_ffn = 40;
  config.model.shape.linear_bias = false;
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

EngineConfig WithABiasOnSoftmaxAndDropsByPosition(EngineConfig config) {
  config.model.shape.expert_bias = true;
  config.model.router = {.bias_update_rate = 0.01};
  config.model.router.capacity_factor = 0.8;
  config.model.router.drop_by_position = config.model.router.position_major = true;
  return config;
}

EngineConfig WithRecompute(EngineConfig config) {
  config.model.recomputed_groups = {{0, 1}};
  config.model.layers_recomputing_activation = {1};
  return config;
}

EngineConfig WithDpo(EngineConfig config) {
  config.model.dpo = {.sft_weight = 0.5};
  config.model.loss_terms.insert(config.model.loss_terms.end(), {kRewardMargin, kRewardAccuracy});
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
       {WithHiddenDropoutOnly(SmallMoe()), WithRecompute(WithoutDropout(SmallMoe())),
        WithHiddenDropoutOnly(WithEveryRouterOption(SmallMoe())),
        WithABiasOnSoftmaxAndDropsByPosition(WithoutDropout(SmallMoe())),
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
  const EngineConfig plain = WithHiddenDropoutOnly(WithEveryRouterOption(SmallMoe()));
  const auto expected = Train(plain, {}, 2);
  const auto migrate = [](int64_t step, Engine& engine, Communicator&) {
    if (step == 1) RotateExperts(engine);
  };
  ExpectTheSameJob(*Train(plain, kOneDevice, 2, migrate), *expected);
  EngineConfig config = WithOverlap(plain);
  ExpectTheSameJob(*Train(config, {4, 2, 1, 1, true}, 2, migrate), *expected);
  config.model.sequence_parallel = true;
  ExpectTheSameJob(*Train(config, {2, 2, 2, 1, true}, 2), *expected);
  config = WithRecompute(plain);
  config.model.spare_slots = 1;
  ExpectTheSameJob(*Train(config, {4, 4, 1, 1, true}, 2), *expected);
}

TEST_F(DeviceTest, TunesAsTheCpuDoesInEachLayout) {
  const EngineConfig sft =
      WithConversations(WithHiddenDropoutOnly(WithEveryRouterOption(SmallMoe())));
  const EngineConfig dpo = WithDpo(WithoutDropout(sft));
  for (int number = 0; EngineConfig config : {sft, WithRecompute(WithAdapters(sft, 3)), dpo}) {
    SCOPED_TRACE(number++);
    const auto expected = Train(config, {}, 3);
    ExpectTheSameJob(*Train(config, kOneDevice, 3), *expected);
    ExpectTheSameJob(*Train(WithOverlap(config), {4, 2, 1, 2, true}, 3), *expected);
    config.model.sequence_parallel = true;
    ExpectTheSameJob(*Train(config, {2, 2, 2, 1, true}, 3), *expected);
    config.model.sequence_parallel = false;
    config.model.spare_slots = 1;
    ExpectTheSameJob(*Train(config, {2, 2, 1, 1, true}, 3), *expected);
  }
}

// Grouped GEMM takes the adapters of rank 8, and not those of rank 3.
TEST_F(DeviceTest, AdaptersOnGroupedExpertsGetTheCpusGradients) {
  const auto prepare = [](int64_t, Engine& engine, Communicator&) {
    for (const char* layer : {"layers.0.", "layers.1."}) {
      engine.store().base()->Get(absl::StrCat(layer, "router.weight")).weight().zero_();
    }
  };
  for (const int rank : {3, 8}) {
    EngineConfig config =
        WithAdapters(WithConversations(WithGroupedExperts(WithoutDropout(SmallMoe()))), rank);
    config.model.shape.lora->targets.erase("router");
    const auto expected = Train(config, {}, 2, prepare);
    const auto actual = Train(config, kOneDevice, 2, prepare);
    ExpectClose(actual->first_gradients.values(), expected->first_gradients.values(), 0.05);
    EXPECT_NEAR(actual->steps[1].gradient_norm / expected->steps[1].gradient_norm, 1, 0.05);
  }
}

// The stand-in for NCCL would deadlock on any transfer that two stages order differently.
TEST_F(DeviceTest, EachPipelineKeepsOneOrderOfTransfers) {
  EngineConfig config = WithOverlap(WithoutDropout(SmallMoe()));
  config.model.shape.layers = 4;
  const auto expected = Train(config, {}, 2);
  const auto evaluate = [](int64_t, Engine& engine, Communicator& communicator) {
    engine.Evaluate(GlobalBatch(0, communicator));
  };
  ExpectTheSameJob(*Train(config, {4, 1, 1, 4, true}, 2, evaluate), *expected);
  config.layout.chunk_layers = {1, 1, 1, 1};
  ExpectTheSameJob(*Train(config, {4, 2, 1, 2, true}, 2, evaluate), *expected);
  config.layout.chunk_layers = {1, 0, 1, 0, 1, 0, 1, 0};
  ExpectTheSameJob(*Train(config, {4, 1, 1, 4, true}, 2, evaluate), *expected);
}

// With a zero router, rounding changes no token's experts, and half of the experts are empty.
TEST_F(DeviceTest, GroupedGemmGivesTheCpusGradients) {
  EngineConfig config = WithGroupedExperts(WithHiddenDropoutOnly(SmallMoe()));
  const auto zero_routers = [](int64_t, Engine& engine, Communicator&) {
    for (const char* name : {"layers.0.router.weight", "layers.1.router.weight"})
      engine.store().Get(name).weight().zero_();
  };
  for (const double capacity_factor : {0.0, 1.1}) {
    config.model.router.capacity_factor = capacity_factor;
    config.model.spare_slots = 0;
    const auto expected = Train(config, {}, 1, zero_routers);
    ExpectClose(Train(config, kOneDevice, 1, zero_routers)->first_gradients.values(),
                expected->first_gradients.values(), 0.05);
    for (const int spare_slots : {0, 1}) {
      config.model.spare_slots = spare_slots;
      ExpectClose(Train(config, {2, 2, 1, 1, true}, 1, zero_routers)->first_gradients.values(),
                  expected->first_gradients.values(), 0.05);
    }
  }
}

TEST_F(DeviceTest, ARecomputeAndARerunRepeatAttentionsDropoutMasks) {
  const auto expected = Train(SmallMoe(), kOneDevice, 2);
  ExpectTheSameJob(*Train(WithRecompute(SmallMoe()), kOneDevice, 2), *expected);
  EXPECT_GT(std::abs(Train(WithHiddenDropoutOnly(SmallMoe()), kOneDevice, 1)->Losses()[0] -
                     expected->Losses()[0]),
            1e-3);
}

TEST_F(DeviceTest, EvaluatesAsTheCpuDoes) {
  std::vector<double> losses;
  for (const bool on_device : {false, true}) {
    RunRanks(
        {},
        [&](Communicator& communicator) {
          losses.push_back(
              Engine(SmallMoe(), communicator).Evaluate(GlobalBatch(0, communicator))->lm_loss());
        },
        on_device);
  }
  EXPECT_THAT(losses, testing::ElementsAre(testing::Gt(3), testing::DoubleNear(losses[0], 1e-5)));
}

TEST_F(DeviceTest, TheSimulatedOneIsAsStrictAsAGpu) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "There is a real one.";
  const at::Tensor on_host = SamplesFrom(0).tokens.flatten();
  const int64_t before = simulated::CountsSoFar().waits;
  const at::Tensor on_device = on_host.to(TestDevice());
  EXPECT_THROW(on_device.add(on_host), c10::Error);
  EXPECT_EQ(on_device.bincount().sum().item<int64_t>(), on_host.numel());
  EXPECT_EQ(simulated::CountsSoFar().waits - before,
            3);  // The copy, the counts' length and the item.
}

// Qwen3-30B-A3B's layers, at 1/64 of their width.
EngineConfig NarrowQwen3(int layers, int experts, double dropout) {
  return {.model = {.shape = {.layers = layers,
                              .hidden = 32,
                              .heads = 4,
                              .key_value_heads = 2,
                              .head_dim = 8,
                              .experts = experts,
                              .expert_ffn = 16,
                              .top_k = 8,
                              .vocabulary = kVocabulary,
                              .norm = layout::NormKind::kRmsNorm,
                              .activation = layout::Activation::kSwiglu,
                              .qk_norm = true,
                              .rotary = true},
                    .bf16 = true,
                    .seq_length = kSequence,
                    .init_std = 0.2,
                    .rope = {.dims = 8},
                    .hidden_dropout = dropout,
                    .attention_dropout = dropout,
                    .loss_terms = {kLmLoss, kAuxLoss.Times(0.001)}},
          .layout = {.sharded = true}};
}

struct StepCounts {
  int64_t pass_launches, pass_waits, update_launches, update_waits;
  bool operator==(const StepCounts&) const = default;
};

// Counts the second step, of one micro-batch, on rank 0.
StepCounts CountAStep(const EngineConfig& config, int expert_parallel) {
  StepCounts counts{};
  RunRanks(
      {expert_parallel, expert_parallel},
      [&](Communicator& communicator) {
        Engine engine(config, communicator);
        for (int step = 0; step < 2; ++step) {
          const simulated::Counts before = simulated::CountsSoFar();
          engine.ComputeGradients(
              {1, config.model.conversations ? ConversationsFrom : SamplesFrom});
          const simulated::Counts between = simulated::CountsSoFar();
          engine.Update(kLearningRate);
          const simulated::Counts after = simulated::CountsSoFar();
          if (communicator.grid().rank > 0) continue;
          counts = {between.launches - before.launches, between.waits - before.waits,
                    after.launches - between.launches, after.waits - between.waits};
        }
      },
      /*on_device=*/true);
  return counts;
}

TEST_F(DeviceTest, ALayerMakesFewLaunchesAndWaitsOnlyForExpertParallelism) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "Only the simulated device counts launches.";
  for (const double dropout : {0.0, 0.1}) {
    for (const int ranks : {1, 2}) {
      SCOPED_TRACE(testing::Message() << "dropout " << dropout << " on " << ranks << " ranks");
      const StepCounts one = CountAStep(NarrowQwen3(1, 128, dropout), ranks);
      const StepCounts two = CountAStep(NarrowQwen3(2, 128, dropout), ranks);
      RecordProperty("launches on " + std::to_string(ranks),
                     std::to_string(two.pass_launches - one.pass_launches));
      RecordProperty("launches of the update", std::to_string(two.update_launches));
      EXPECT_LE(two.pass_launches - one.pass_launches, 120);
      EXPECT_EQ(two.pass_waits, ranks == 1 ? 0 : 2);
      EXPECT_LE(two.update_launches, 20);
      EXPECT_EQ(two.update_launches, one.update_launches);
      EXPECT_LE(two.update_waits, 3);
      EXPECT_TRUE(CountAStep(NarrowQwen3(1, 16, dropout), ranks) == one);
    }
  }
}

TEST_F(DeviceTest, NoOtherOptionMakesAPassWait) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "Only the simulated device counts waits.";
  const EngineConfig config =
      WithRecompute(WithDocumentsAndScales(WithEveryRouterOption(WithGroupedExperts(SmallMoe()))));
  EXPECT_EQ(CountAStep(config, 1).pass_waits, 0);
  EXPECT_EQ(CountAStep(WithLatentAttention(config), 1).pass_waits, 0);
  const EngineConfig tuning =
      WithAdapters(WithConversations(WithEveryRouterOption(WithGroupedExperts(SmallMoe()))), 8);
  EXPECT_EQ(CountAStep(tuning, 1).pass_waits, 0);
  EXPECT_EQ(CountAStep(WithDpo(tuning), 1).pass_waits, 0);
}

TEST_F(DeviceTest, PhasesAndTracesTakeTheDevicesTime) {
  RunRanks(
      {},
      [](Communicator& communicator) {
        Engine engine(SmallMoe(), communicator);
        engine.phases().Take();
        tracing::Start();
        engine.ComputeGradients({1, SamplesFrom});
        const tracing::Recording recording = tracing::Stop();
        ASSERT_GT(recording.entries.size(), 50);
        for (const tracing::Entry& entry : recording.entries) {
          EXPECT_TRUE(entry.begin.IsOnDevice() && entry.end.IsOnDevice());
          EXPECT_LE(recording.TimeOf(entry.begin), recording.TimeOf(entry.end));
        }
        EXPECT_GT(engine.phases().Take()[static_cast<size_t>(Phase::kBackward)], 0);
      },
      /*on_device=*/true);
}

}  // namespace
}  // namespace ballast::trainer
