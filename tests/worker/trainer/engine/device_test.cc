// The engine on a GPU, or without one on the simulated device, against the CPU.

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "tests/support/engine/simulated_device.h"
#include "tests/support/engine/small_moe.h"

namespace ballast::trainer {
namespace {

using distributed::Communicator;

constexpr Ranks kOneDevice{.on_device = true};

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

EngineConfig WithABiasOnSoftmaxAndDropsByPosition(EngineConfig config) {
  config.model.shape.expert_bias = true;
  config.model.router = {.bias_update_rate = 0.01};
  config.model.router.capacity_factor = 0.8;
  config.model.router.drop_by_position = config.model.router.position_major = true;
  return config;
}

// The emulator's time for an update grows with the number of tensors.
EngineConfig WithFewTensors(EngineConfig config) {
  config.model.shape.experts = 4;
  config.model.shape.top_k = 2;
  config.model.shape.linear_bias = false;
  return config;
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
        WithLatentAttention(WithoutDropout(SmallMoe())),
        WithEveryLayerOption(WithHiddenDropoutOnly(WithFewTensors(SmallMoe())))}) {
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

// Two ranks split the heads, and three the queries. Only bf16 takes FlashAttention.
TEST_F(DeviceTest, ContextParallelRanksTrainAsOneCpuRankDoes) {
  const EngineConfig text =
      WithOverlap(WithEveryLayerOption(WithHiddenDropoutOnly(WithFewTensors(SmallMoe()))));
  ExpectTheSameJob(*Train(text, {.world = 2, .on_device = true, .context_parallel = 2}, 2),
                   *Train(text, {}, 2));
  const EngineConfig sft = WithConversations(text);
  const Ranks three{.world = 3, .on_device = true, .context_parallel = 3};
  const auto expected = Train(sft, {}, 1);
  ExpectTheSameJob(*Train(sft, three, 1), *expected);
  const StepResult step = Train(InBf16(sft), three, 1)->steps[0];
  EXPECT_NEAR(step.lm_loss(), expected->steps[0].lm_loss(), 0.03);
  EXPECT_NEAR(step.gradient_norm / expected->steps[0].gradient_norm, 1, 0.03);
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

// The stand-in for NCCL would deadlock on any collective that two ranks order differently.
TEST_F(DeviceTest, ShardedWeightsAndMuonTrainAsOneCpuRankDoes) {
  const auto migrate = [](int64_t step, Engine& engine, Communicator&) {
    if (step == 1) RotateExperts(engine);
  };
  const EngineConfig plain = WithMuon(WithRecompute(WithoutDropout(WithFewTensors(SmallMoe()))));
  const auto expected = Train(plain, {}, 2);
  EngineConfig config = WithShardedWeights(plain);
  config.gather.learn_order = config.model.sequence_parallel = true;
  for (const Ranks ranks : {Ranks{4, 2, 2, 1, true}, {4, 1, 1, 2, true}})
    ExpectTheSameJob(*Train(config, ranks, 2, migrate), *expected);
}

TEST_F(DeviceTest, OffloadingAndReleasingChangeNoBit) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "A real GPU does not repeat attention's gradients.";
  const auto migrate = [](int64_t step, Engine& engine, Communicator&) {
    if (step == 1) RotateExperts(engine);
  };
  EngineConfig masters = WithoutDropout(WithFewTensors(SmallMoe()));
  masters.model.bf16 = true;
  masters.optimizer.clip_norm = 0;
  masters.optimizer.ema_decay = 0.5;
  EngineConfig compact = InBf16(masters);
  compact.optimizer.first_moment = compact.optimizer.second_moment = layout::StateFormat::kFp8;
  for (const EngineConfig& plain : {masters, compact, WithMuon(compact)}) {
    const Ranks ranks{.world = 2, .expert_parallel = 2, .on_device = true, .one_micro_batch = true};
    const auto expected = Train(plain, ranks, 2, migrate);
    EngineConfig config = plain;
    config.layout.offloaded_fraction = 1;
    ExpectIdentical(*Train(config, ranks, 2, migrate), *expected);
    config.layout.offloaded_fraction = 0.4;
    config.optimizer.offloaded_parts = 3;
    ExpectIdentical(*Train(WithReleasedGradients(WithShardedWeights(config)), ranks, 2, migrate),
                    *expected);
  }
}

TEST_F(DeviceTest, TheOffloadedShareOfTheStateIsOnTheHost) {
  EngineConfig config = SmallMoe();
  config.model.bf16 = true;
  const auto host_share = [&config](double fraction) {
    config.layout.offloaded_fraction = fraction;
    double share = 0;
    const auto measure = [&](Communicator& communicator) {
      const Engine engine(config, communicator);
      const layout::StateLayout& layout = engine.store().layout();
      for (const layout::Segment& segment : layout.segments) {
        const optim::StateView state = engine.optimizer().View(segment, segment.owned);
        EXPECT_FALSE(state.weights.weight.is_cpu() || state.gradient.is_cpu());
        EXPECT_EQ(state.weights.master.device(), state.at(kExpAvgSq).values.device());
        if (state.weights.master.is_cpu()) share += segment.owned.size();
      }
      share /= layout.owned_elements;
    };
    RunRanks({}, measure, /*on_device=*/true);
    return share;
  };
  EXPECT_EQ(host_share(0), 0);
  EXPECT_THAT(host_share(0.3), testing::AllOf(testing::Ge(0.3), testing::Lt(0.7)));
  EXPECT_EQ(host_share(1), 1);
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
          engine.ComputeGradients({1, config.model.conversations ? ConversationsFrom : SamplesFrom},
                                  kLearningRate);
          const simulated::Counts between = simulated::CountsSoFar();
          engine.Update();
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
  EXPECT_EQ(CountAStep(WithEveryLayerOption(WithFewTensors(config)), 1).pass_waits, 0);
  const EngineConfig tuning =
      WithAdapters(WithConversations(WithEveryRouterOption(WithGroupedExperts(SmallMoe()))), 8);
  EXPECT_EQ(CountAStep(tuning, 1).pass_waits, 0);
  EXPECT_EQ(CountAStep(WithDpo(tuning), 1).pass_waits, 0);
}

TEST_F(DeviceTest, OffloadingAddsOneWaitToAStepAndReleasingOrMuonNone) {
  if (TestDevice().is_cuda()) GTEST_SKIP() << "Only the simulated device counts waits.";
  EngineConfig config = NarrowQwen3(2, 8, 0);
  const int64_t plain = CountAStep(config, 1).update_waits;
  const StepCounts released = CountAStep(WithMuon(WithReleasedGradients(config)), 1);
  EXPECT_EQ(released.pass_waits, 0);
  EXPECT_EQ(released.update_waits, plain);
  config.layout.offloaded_fraction = 1;
  EXPECT_EQ(CountAStep(config, 1).update_waits, plain + 1);
  EXPECT_EQ(CountAStep(WithReleasedGradients(config), 1).pass_waits, 0);
}

TEST_F(DeviceTest, PhasesAndTracesTakeTheDevicesTime) {
  RunRanks(
      {},
      [](Communicator& communicator) {
        Engine engine(SmallMoe(), communicator);
        engine.phases().Take();
        tracing::Start();
        engine.ComputeGradients({1, SamplesFrom}, 0);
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
