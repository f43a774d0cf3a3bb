// Tests routing and expert replicas. reference_test.cc compares the gradients with transformers'.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include "tests/support/engine/small_moe.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/model/moe/capacity.h"
#include "worker/trainer/model/moe/moe_layer.h"
#include "worker/trainer/model/moe/router.h"

namespace ballast::trainer {
namespace {

using distributed::Communicator;
using Scores = RouterConfig::Scores;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

template <typename Number>
std::vector<Number> TensorToVector(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<Number>(), tensor.const_data_ptr<Number>() + tensor.numel()};
}

// Routes one token whose router logits are `logits`.
model::Routing RouteOneToken(const RouterConfig& router, int top_k,
                             const std::vector<float>& logits,
                             const std::vector<float>& bias = {}) {
  ModelConfig config = SmallMoe().model;
  config.shape.experts = static_cast<int>(logits.size());
  config.shape.top_k = top_k;
  config.shape.expert_bias = !bias.empty();
  config.router = router;
  params::ParameterStore store(config, {}, {});
  store.set_hooks({[](int) {}, [](int) {}});
  store.Get("layers.0.router.bias").weight().copy_(at::tensor(logits));
  if (!bias.empty()) store.ExpertBias(0).copy_(at::tensor(bias));
  return model::Router(store, config, 0)
      .Forward(at::zeros({1, config.shape.hidden}, at::kFloat), {});
}

TEST(RouterTest, GivesMegatronsWeights) {
  const struct {
    RouterConfig router;
    std::vector<float> bias;
    std::vector<int64_t> experts;
    std::vector<float> weights;
  } cases[] = {
      {{}, {}, {0, 1}, {0.7311, 0.2689}},
      {{.scores = Scores::kPreSoftmax}, {}, {0, 1}, {0.6439, 0.2369}},
      {{.scores = Scores::kSigmoid}, {}, {0, 1}, {0.5464, 0.4536}},
      {{.scores = Scores::kSigmoid}, {}, {0}, {0.8808}},
      {{.scores = Scores::kSigmoid}, {0, 0, 0.3, 0}, {0, 2}, {0.6379, 0.3621}},
      // The bias joins 0.0871, which then passes 0.2369. Joined to the logit, it would not pass 1.
      {{}, {0, 0, 0.3, 0}, {0, 2}, {0.8808, 0.1192}},
      {{.scaling_factor = 2}, {}, {0, 1}, {1.4621, 0.5379}},
  };
  for (const auto& c : cases) {
    const model::Routing routing =
        RouteOneToken(c.router, static_cast<int>(c.experts.size()), {2, 1, 0, -1}, c.bias);
    EXPECT_EQ(TensorToVector<int64_t>(routing.experts), c.experts);
    EXPECT_THAT(TensorToVector<float>(routing.weights), Pointwise(FloatNear(1e-4), c.weights));
  }
}

TEST(RouterTest, GroupLimitedRoutingScoresAGroupByTheSumOfItsBestExperts) {
  const model::Routing routing =
      RouteOneToken({.num_groups = 2, .group_topk = 1}, 2, {5, -4, -9, -9, 2, 3});
  EXPECT_THAT(TensorToVector<int64_t>(routing.experts), ElementsAre(5, 4));
}

TEST(CapacityTest, AFullExpertKeepsTheLargestWeightsOrTheFirstTokens) {
  // Ten tokens, top-2 of four experts and a factor of 1.25 give a capacity of seven.
  const at::Tensor choices = at::zeros({10, 2}, at::kLong);
  choices.select(1, 1).copy_(at::tensor({1, 2, 3, 1, 2, 3, 1, 2, 3, 1}));
  const at::Tensor weights = at::zeros({10, 2}, at::kFloat);
  weights.select(1, 0).copy_(at::tensor({1, 5, 2, 5, 3, 3, 9, 9, 9, 9}));
  const auto first_choices = [&](bool by_position) {
    const at::Tensor kept = model::DropOverCapacity(
        choices, weights, 4, {.capacity_factor = 1.25, .drop_by_position = by_position});
    EXPECT_TRUE(kept.select(1, 1).equal(choices.select(1, 1)));
    return TensorToVector<int64_t>(kept.select(1, 0).contiguous());
  };
  EXPECT_THAT(first_choices(false), ElementsAre(4, 0, 4, 0, 0, 4, 0, 0, 0, 0));
  EXPECT_THAT(first_choices(true), ElementsAre(0, 0, 0, 0, 0, 0, 0, 4, 4, 4));
}

TEST(CapacityTest, MegatronsFirstTokensAreTheFirstPositionsOfEverySample) {
  // Two samples of four tokens all choose the first of two experts, which has room for four.
  const at::Tensor kept = model::DropOverCapacity(
      at::zeros({8, 1}, at::kLong), at::ones({8, 1}, at::kFloat), 2,
      {.capacity_factor = 1, .drop_by_position = true, .position_major = true}, /*samples=*/2);
  EXPECT_THAT(TensorToVector<int64_t>(kept), ElementsAre(0, 0, 2, 2, 0, 0, 2, 2));
}

TEST_F(EngineTest, TheZLossHasMegatronsValue) {
  EngineConfig config = SmallMoe();
  config.model.shape.experts = 4;
  config.model.loss_terms.push_back(kZLoss.Times(1e-3));
  const auto record = Train(config, {2, 2}, 1, [](int64_t, Engine& engine, Communicator&) {
    ForceScores(engine, {2, 1, 0, -1});
  });
  EXPECT_NEAR(record->steps[0].loss(kZLoss), 5.9545, 1e-4);
}

// The expert bias must be kept in fp32, because in bf16 1 + 0.001 is 1.
TEST_F(EngineTest, ABf16ModelsExpertBiasTakesSmallUpdates) {
  EngineConfig config = SmallMoe();
  config.model.bf16 = true;
  // Separate master weights would overwrite the forced scores at the first update.
  config.optimizer.residual_masters = true;
  config.model.shape.experts = 2;
  config.model.shape.top_k = 1;
  config.model.shape.expert_bias = true;
  config.model.router = {.scores = Scores::kSigmoid, .bias_update_rate = 0.001};
  config.model.loss_terms = {kLmLoss};
  RunRanks(1, 1, [&](Communicator& communicator) {
    Engine engine(config, communicator);
    ForceScores(engine, {9, -9});
    engine.store().ExpertBias(1).fill_(1);
    for (int step = 0; step < 100; ++step) {
      engine.ComputeGradients({1, SamplesFrom}, 0);
      engine.Update();
    }
    EXPECT_THAT(TensorToVector<float>(engine.store().ExpertBias(1)),
                ElementsAre(FloatNear(0.9, 1e-5), FloatNear(1.1, 1e-5)));
  });
}

TEST_F(EngineTest, EveryRouterOptionIsBitIdenticalUnderMigrationAndRecompute) {
  at::set_num_threads(3);
  for (const bool bf16 : {false, true}) {
    EngineConfig baseline = WithEveryRouterOption(SmallMoe());
    baseline.model.bf16 = bf16;
    baseline.model.router.drop_by_position = bf16;
    EngineConfig all = WithOverlap(baseline);
    all.model.recomputed_groups = {{0, 1}};
    all.model.layers_recomputing_activation = {1};
    const auto expected = Train(baseline, {4, 2}, 4);
    EXPECT_GT(expected->steps[0].layers[0].dropped, 0);
    ExpectIdentical(*Train(all, {4, 2}, 4,
                           [](int64_t, Engine& engine, Communicator&) { RotateExperts(engine); }),
                    *expected);
  }
}

TEST_F(EngineTest, EveryRouterOptionGivesTheSameGradientsOnEveryLayout) {
  const EngineConfig config = WithEveryRouterOption(SmallMoe());
  const auto expected = Train(config, {}, 3);
  const auto actual = Train(config, {4, 2}, 3);
  ExpectClose(actual->first_gradients.values(), expected->first_gradients.values(), 1e-5);
  EXPECT_EQ(ExpertTokens(actual->steps[2]), ExpertTokens(expected->steps[2]));
}

TEST_F(EngineTest, APeerGetsOneMessageAtATimeAndTheSharedExpertRunsMeanwhile) {
  EngineConfig config = SmallMoe();
  config.model.shape.layers = 1;
  config.model.shape.shared_ffn = 29;
  tracing::Start();
  RunRanks(2, 2, [&](Communicator& communicator) {
    Engine engine(config, communicator);
    if (communicator.grid().rank == 0) tracing::NameThread("first rank");
    engine.ComputeGradients({1, SamplesFrom}, 0);
  });
  std::vector<std::string> order;
  for (const tracing::Entry& entry : tracing::Stop().entries) {
    if (entry.track != "first rank") continue;
    if (entry.name == "exchange")
      order.push_back("wait for " + std::to_string(entry.details[1].value));
    // The routed experts get each token several times.
    if (entry.name.starts_with("mlp"))
      order.emplace_back(entry.details[0].value == kMicroBatch * kSequence ? "shared" : "routed");
  }
  // The first wait is for the counts.
  EXPECT_THAT(order, ElementsAre("wait for 1", "shared", "wait for 1", "routed", "wait for 1",
                                 "wait for 1", "routed", "shared", "wait for 1"));
}

void MakeOneExpertDominant(int64_t step, Engine& engine, Communicator& /*communicator*/) {
  if (step > 0) return;
  for (const std::string layer : {"layers.0", "layers.1"}) {
    engine.store().Get(layer + ".router.bias").weight()[3].fill_(4);
  }
}

TEST_F(EngineTest, ExpertReplicasBalanceTheRanksAndChangeGradientsOnlyByRounding) {
  EngineConfig config = SmallMoe();
  config.model.shape.top_k = 2;
  for (const Ranks ranks : {Ranks{4, 4}, Ranks{4, 2}, Ranks{2, 2}}) {
    SCOPED_TRACE(testing::Message() << ranks.world << " ranks, EP " << ranks.expert_parallel);
    config.model.spare_slots = 0;
    const auto expected = Train(config, ranks, 3, MakeOneExpertDominant);
    config.model.spare_slots = 1;
    const auto actual = Train(config, ranks, 3, MakeOneExpertDominant);
    ExpectClose(actual->first_gradients.values(), expected->first_gradients.values(), 1e-5);
    ExpectClose(actual->masters.values(), expected->masters.values(), 1e-3);
    const int64_t mean = kGlobalBatch * kSequence * 2 / ranks.expert_parallel;
    for (const size_t layer : {0, 1}) {
      EXPECT_GT(std::ranges::max(expected->steps[0].layers[layer].rank_tokens), 1.2 * mean);
      EXPECT_THAT(actual->steps[0].layers[layer].rank_tokens, Each(mean));
    }
  }
}

TEST_F(EngineTest, OtherFeaturesChangeNoBitOfARunWithExpertReplicas) {
  EngineConfig baseline = WithEveryRouterOption(SmallMoe());
  baseline.model.bf16 = true;
  baseline.model.spare_slots = 2;
  baseline.model.router.capacity_factor = 0;
  EngineConfig all = WithOverlap(baseline);
  all.gather.learn_order = true;
  all.optimizer.residual_masters = true;
  all.model.recomputed_groups = {{0, 1}};
  const auto two_micro_batches = [](const EngineConfig& config) {
    uint64_t digest = 0;
    RunRanks(4, 2, [&](Communicator& communicator) {
      Engine engine(config, communicator);
      int64_t replicas = 0;
      for (int64_t step = 0; step < 4; ++step) {
        engine.ComputeGradients(
            {2, [&](int64_t index) { return GlobalBatch(2 * step + index, communicator).get(0); }},
            kLearningRate);
        for (const LayerLoad& load : engine.Update().layers) replicas += load.replicas;
        engine.Evaluate(GlobalBatch(0, communicator));
      }
      EXPECT_GT(replicas, 0);
      const uint64_t rank_digest = engine.WeightsDigest();
      if (communicator.grid().rank == 0) digest = rank_digest;
    });
    return digest;
  };
  EXPECT_EQ(two_micro_batches(all), two_micro_batches(baseline));
}

}  // namespace
}  // namespace ballast::trainer
