#include <cmath>
#include <limits>
#include <thread>

#include <ATen/Parallel.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/engine/small_moe.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::trainer {
namespace {

using distributed::Communicator;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;

TEST_F(EngineTest, EveryLayoutGivesTheSameGradientsAndNorm) {
  const auto expected = Train(SmallMoe(), {}, 3);
  ASSERT_GT(expected->steps[0].gradient_norm, 0.1) << "the clip must be active";
  for (const Ranks ranks : {Ranks{2, 1}, Ranks{2, 2}, Ranks{4, 2}, Ranks{4, 4}}) {
    for (const bool sharded : {true, false}) {
      SCOPED_TRACE(testing::Message() << ranks.world << " ranks, EP " << ranks.expert_parallel
                                      << (sharded ? ", sharded" : ""));
      EngineConfig config = SmallMoe();
      config.layout.sharded = sharded;
      const auto actual = Train(config, ranks, 3);
      ExpectClose(actual->first_gradients.values(), expected->first_gradients.values(), 1e-5);
      ExpectClose(actual->masters.values(), expected->masters.values(), 1e-3);
      for (size_t step = 0; step < 3; ++step) {
        EXPECT_NEAR(actual->steps[step].gradient_norm, expected->steps[step].gradient_norm, 1e-6);
        EXPECT_NEAR(actual->steps[step].lm_loss(), expected->steps[step].lm_loss(), 1e-6);
        EXPECT_NEAR(actual->steps[step].loss(kAuxLoss), expected->steps[step].loss(kAuxLoss), 1e-6);
        EXPECT_EQ(ExpertTokens(actual->steps[step]), ExpertTokens(expected->steps[step]));
      }
    }
  }
}

TEST_F(EngineTest, InitialWeightsAndTheirDigestDependOnTheSeedAlone) {
  const auto expected = Train(SmallMoe(), {}, 0);
  ExpectIdentical(*Train(WithOverlap(SmallMoe()), {4, 2}, 0), *expected);
  EngineConfig reseeded = SmallMoe();
  ++reseeded.model.seed;
  EXPECT_NE(Train(reseeded, {}, 0)->digest, expected->digest);

  const auto deviation = [&](const std::string& name) {
    const std::vector<float>& values = expected->masters.values().at(name);
    double squares = 0;
    for (const float value : values) squares += value * value;
    return std::sqrt(squares / static_cast<double>(values.size()));
  };
  EXPECT_NEAR(deviation("layers.1.experts.7.up.weight"), 0.2, 0.015);
  EXPECT_NEAR(deviation("layers.1.experts.7.down.weight"), 0.2 / std::sqrt(2 * 2), 0.008);
  EXPECT_NEAR(deviation("layers.0.attention.output.weight"), 0.2 / std::sqrt(2 * 2), 0.01);
  EXPECT_EQ(deviation("final_norm.weight"), 1);
  EXPECT_EQ(deviation("final_norm.bias"), 0);
}

TEST_F(EngineTest, TheDigestSeesOneBitAndAnExchangeOfTwoValues) {
  RunRanks(1, 1, [](Communicator& communicator) {
    const Engine engine(SmallMoe(), communicator);
    auto* const weights = engine.store().Get("embedding.weight").weight().data_ptr<float>();
    const uint64_t original = engine.WeightsDigest();
    std::swap(weights[0], weights[1]);
    EXPECT_NE(engine.WeightsDigest(), original);
    std::swap(weights[0], weights[1]);
    weights[0] = std::nextafter(weights[0], 1.0F);
    EXPECT_NE(engine.WeightsDigest(), original);
  });
}

TEST_F(EngineTest, AccumulatingCopiesOfAMicroBatchChangesNothing) {
  RunRanks(1, 1, [](Communicator& communicator) {
    std::array<Assembler, 2> gradients;
    std::array<StepResult, 2> results;
    for (const int run : {0, 1}) {
      Engine engine(SmallMoe(), communicator);
      engine.ComputeGradients({run == 0 ? 1 : 4, [](int64_t) { return SamplesFrom(0); }},
                              kLearningRate);
      gradients[run].AddGradients(engine);
      results[run] = engine.Update();
    }
    ExpectClose(gradients[1].values(), gradients[0].values(), 1e-5);
    EXPECT_GT(results[0].loss(kAuxLoss), 0.9);
    EXPECT_NEAR(results[1].loss(kAuxLoss), results[0].loss(kAuxLoss), 1e-9);
  });
}

TEST_F(EngineTest, FeaturesChangeNoBitOnThreeThreads) {
  at::set_num_threads(3);
  for (const bool bf16 : {false, true}) {
    for (const Ranks ranks : {Ranks{2, 2}, Ranks{4, 2}}) {
      SCOPED_TRACE(testing::Message() << ranks.world << " ranks" << (bf16 ? ", bf16" : ""));
      EngineConfig plain = SmallMoe();
      plain.model.bf16 = bf16;
      plain.model.shape.expert_ffn = 333;  // Wide enough for the kernels to use their threads.
      plain.layout.sharded = false;
      EngineConfig all = WithOverlap(plain);
      all.layout.sharded = true;
      all.gather.learn_order = true;
      all.optimizer.residual_masters = true;
      all.model.recomputed_groups = {{0, 1}};
      all.model.layers_recomputing_activation = {1};
      ExpectIdentical(*Train(all, ranks, 4,
                             [](int64_t, Engine& engine, Communicator&) { RotateExperts(engine); }),
                      *Train(plain, ranks, 4));
    }
  }
}

TEST_F(EngineTest, AnExpertArrivesWithItsWeightResidualAndMoments) {
  EngineConfig config = SmallMoe();
  config.model.bf16 = true;
  config.optimizer.residual_masters = true;
  using optim::StateView;
  const std::array<Assembler::Pick, 4> picks = {
      [](const StateView& t) { return t.weights.weight; },
      [](const StateView& t) { return t.weights.residual; },
      [](const StateView& t) { return t.at(kExpAvg).values; },
      [](const StateView& t) { return t.at(kExpAvgSq).values; }};
  std::array<Assembler, 4> before;
  std::array<Assembler, 4> after;
  const auto moved = Train(config, {2, 2}, 10, [&](int64_t step, Engine& engine, Communicator&) {
    if (step != 5) return;
    for (size_t i = 0; i < picks.size(); ++i) before[i].Add(engine, picks[i]);
    engine.MoveExperts(1, {2, {0, 6, 2, 3, 4, 5, 1, 7}});
    for (size_t i = 0; i < picks.size(); ++i) after[i].Add(engine, picks[i]);
  });
  for (size_t i = 0; i < picks.size(); ++i) EXPECT_TRUE(after[i].values() == before[i].values());
  ExpectIdentical(*moved, *Train(config, {2, 2}, 10));
  const LayerLoad& last = moved->steps.back().layers[1];
  const std::vector<double>& tokens = last.expert_tokens;
  EXPECT_EQ(last.received_tokens, tokens[0] + tokens[6] + tokens[2] + tokens[3]);
}

TEST_F(EngineTest, SlowGathersInAnyOrderChangeOnlyTheWaiting) {
  const auto delay = [](int64_t, Engine&, Communicator& communicator) {
    communicator.comm_stream().Push(
        [] { std::this_thread::sleep_for(std::chrono::milliseconds(15)); });
  };
  const auto expected = Train(SmallMoe(), {4, 2}, 10);
  EngineConfig config = WithOverlap(SmallMoe());
  const auto by_definition = Train(config, {4, 2}, 10, delay);
  config.gather.learn_order = true;
  const auto by_use = Train(config, {4, 2}, 10, delay);
  ExpectIdentical(*by_definition, *expected);
  ExpectIdentical(*by_use, *expected);
  for (size_t step = 1; step < 10; ++step) {
    EXPECT_GT(by_definition->steps[step].metric("gathers_out_of_order"), 0);
    EXPECT_EQ(by_use->steps[step].metric("gathers_out_of_order"), 0);
  }
}

TEST_F(EngineTest, EvaluationRightAfterAStepSeesThatStepsWeights) {
  const auto evaluations = [](const EngineConfig& config) {
    std::vector<double> losses;
    Train(config, {2, 1}, 4, [&](int64_t, Engine& engine, Communicator& communicator) {
      const double loss = engine.Evaluate(GlobalBatch(0, communicator))->lm_loss();
      if (communicator.grid().rank == 0) losses.push_back(loss);
    });
    return losses;
  };
  EngineConfig unsharded = SmallMoe();
  unsharded.layout.sharded = false;
  const std::vector<double> expected = evaluations(unsharded);
  EXPECT_LT(expected[1], expected[0]);
  EXPECT_EQ(evaluations(WithOverlap(SmallMoe())), expected);
}

TEST_F(EngineTest, AnExpertWithoutTokensGetsAZeroGradient) {
  EngineConfig config = WithOverlap(SmallMoe());
  config.model.shape.experts = 4;
  config.model.shape.top_k = 2;
  config.model.loss_terms = {kLmLoss};
  // Expert 3 wins where a token's first feature is high, which only token 0 makes it.
  const auto run = [&config](int world, Assembler& masters, Assembler& last_gradients) {
    RunRanks(world, 1, [&](Communicator& communicator) {
      Engine engine(config, communicator);
      ForceScores(engine, {1, 0.5, 0, -30});
      engine.store().Get("layers.0.router.weight").weight()[3][0].fill_(9);
      engine.store().Get("embedding.weight").weight()[0][0].fill_(50);
      for (int64_t step = 0; step < 10; ++step) {
        engine.ComputeGradients({2 / world,
                                 [&](int64_t index) {
                                   const int64_t part = index + communicator.grid().rank;
                                   MicroBatch batch = SamplesFrom((2 * step + part) * kMicroBatch);
                                   batch.tokens.clamp_min_(1);
                                   if (step < 5 && part == 1) batch.tokens.select(1, 3).zero_();
                                   return batch;
                                 }},
                                1e-3);
        if (step == 9) last_gradients.AddGradients(engine);
        EXPECT_EQ(engine.Update().layers[0].expert_tokens[3] > 0, step < 5) << step;
      }
      masters.AddMasters(engine);
    });
  };
  std::array<Assembler, 4> out;
  run(1, out[0], out[1]);
  run(2, out[2], out[3]);
  EXPECT_THAT(out[3].values().at("layers.0.experts.3.down.weight"), Each(0));
  ExpectClose(out[2].values(), out[0].values(), 1e-3);
}

TEST_F(EngineTest, ARankWithoutTokensJoinsEveryAllToAll) {
  EngineConfig config = WithOverlap(SmallMoe());
  config.model.shape.experts = 4;
  config.model.shape.top_k = 1;
  config.model.router.scores = RouterConfig::Scores::kPreSoftmax;
  RunRanks(2, 2, [&](Communicator& communicator) {
    Engine engine(config, communicator);
    ForceScores(engine, {9, 0, 0, 0});
    for (int64_t step = 0; step < 3; ++step) {
      engine.ComputeGradients(GlobalBatch(step, communicator), kLearningRate);
      const StepResult result = engine.Update();
      EXPECT_FALSE(result.skipped);
      EXPECT_LT(result.lm_loss(), 10);
      const int64_t own = communicator.grid().rank == 0 ? kGlobalBatch * kSequence : 0;
      EXPECT_THAT(result.layers, Each(Field(&LayerLoad::received_tokens, own)));
    }
  });
}

TEST_F(EngineTest, TheBalancingLossHasMegatronsValue) {
  EngineConfig config = SmallMoe();
  config.model.shape.experts = 4;
  config.model.shape.top_k = 2;
  const auto record = Train(config, {}, 1, [](int64_t, Engine& engine, Communicator&) {
    ForceScores(engine, {2, 1, 0, -1});
  });
  // 4 / 2 * (0.6439 + 0.2369).
  EXPECT_NEAR(record->steps[0].loss(kAuxLoss), 1.7616, 1e-4);
}

TEST_F(EngineTest, ABf16RouterTellsScoresApartThatBf16CannotHold) {
  EngineConfig config = SmallMoe();
  config.model.bf16 = true;
  config.model.shape.experts = 2;
  config.model.shape.top_k = 1;
  const auto record = Train(config, {}, 1, [](int64_t, Engine& engine, Communicator&) {
    // Every router input is all ones, so the scores are 1.000 and 1.001.
    ForceScores(engine, {0, 0});
    engine.store().Get("layers.0.mlp_norm.weight").weight().zero_();
    engine.store().Get("layers.0.mlp_norm.bias").weight().fill_(1);
    const at::Tensor router = engine.store().Get("layers.0.router.weight").weight();
    router.select(1, 0).fill_(1);
    router[1][1].fill_(0.001);
  });
  EXPECT_THAT(record->steps[0].layers[0].expert_tokens, ElementsAre(0, kGlobalBatch * kSequence));
}

TEST_F(EngineTest, RecomputeGivesTheSameGradientsForTiedAndNearlyTiedScores) {
  const auto tie = [](int64_t, Engine& engine, Communicator&) {
    ForceScores(engine, {1, 1, 1, std::nextafter(1.0F, 2.0F), 1, 1, std::nextafter(1.0F, 0.0F), 1});
  };
  EngineConfig config = SmallMoe();
  const auto expected = Train(config, {2, 2}, 1, tie);
  config.model.recomputed_groups = {{0, 2}};
  const auto actual = Train(config, {2, 2}, 1, tie);
  EXPECT_TRUE(actual->first_gradients.values() == expected->first_gradients.values());
  constexpr double kAll = kGlobalBatch * kSequence;
  EXPECT_THAT(ExpertTokens(actual->steps[0]),
              Each(ElementsAre(kAll, kAll, kAll, kAll, 0, 0, 0, 0)));
}

TEST_F(EngineTest, ARecomputeKeepsTheForwardPassesExpertsEvenIfTheScoresChange) {
  RunRanks(1, 1, [](Communicator& communicator) {
    ModelConfig config = SmallMoe().model;
    config.recomputed_groups = {{0, 2}};
    params::ParameterStore store(config, {}, {});
    store.set_hooks({[](int) {}, [](int) {}});
    const model::Gpt gpt(store, config, communicator.expert_parallel());
    const at::Tensor bias = store.Get("layers.1.router.bias").weight();
    bias.slice(0, 0, 4).fill_(20);
    const at::Tensor hidden =
        gpt.Forward({{0, 2}}, SamplesFrom(0).tokens.slice(1, 1),
                    {.samples = kMicroBatch, .sequence = kSequence, .training = true});
    bias.neg_();
    hidden.backward(hidden.detach());
    for (int slot = 0; slot < 8; ++slot) {
      const at::Tensor gradient =
          store.Get(layout::SlotName(1, slot) + ".fc2.weight").OpenGradient();
      EXPECT_EQ(gradient.any().item<bool>(), slot < 4) << slot;
    }
  });
}

TEST_F(EngineTest, OneNonFiniteElementMakesAllRanksSkipTheStep) {
  EngineConfig config = SmallMoe();
  config.model.bf16 = true;
  config.optimizer.residual_masters = true;
  config.optimizer.first_moment = layout::StateFormat::kFp8;
  config.optimizer.ema_decay = 0.5;
  for (const float bad :
       {std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
    RunRanks(2, 2, [&](Communicator& communicator) {
      Engine engine(config, communicator);
      for (int64_t step = 0; step < 5; ++step) {
        engine.ComputeGradients(GlobalBatch(step, communicator), kLearningRate);
        const layout::Segment& segment = engine.store().layout().segments.back();
        if (step == 2 && communicator.grid().rank == 1) {
          engine.optimizer().View(segment, segment.shard).gradient[7].fill_(bad);
        }
        optim::StateView state = engine.optimizer().View(segment, segment.owned);
        std::vector<at::Tensor> live;
        for (const at::Tensor* tensor : state.PersistentTensors()) live.push_back(*tensor);
        ASSERT_EQ(live.size(), 6);  // Weights, residuals, both moments, one's scales, and the EMA.
        std::vector<at::Tensor> copies = live;
        for (at::Tensor& copy : copies) copy = copy.clone();
        const uint64_t digest = engine.WeightsDigest();

        EXPECT_EQ(engine.Update().skipped, step == 2);
        EXPECT_EQ(engine.WeightsDigest() == digest, step == 2);
        EXPECT_EQ(std::ranges::equal(live, copies, &at::Tensor::equal), step == 2);
      }
      EXPECT_EQ(engine.optimizer().steps(), 4);
    });
  }
}

}  // namespace
}  // namespace ballast::trainer
