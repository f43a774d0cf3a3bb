// Tensor, sequence, context and pipeline parallelism against one rank, which reference_test.cc
// holds to transformers.

#include <limits>

#include <gmock/gmock.h>

#include "tests/support/engine/small_moe.h"
#include "worker/trainer/kernels/backend.h"

namespace ballast::trainer {
namespace {

using distributed::Communicator;

struct Layout {
  const char* name;
  Ranks ranks;  // The world size, and then the EP, TP and PP sizes.
  bool sequence_parallel = false;
  std::vector<int> chunk_layers;

  EngineConfig Applied(EngineConfig config) const {
    config.model.sequence_parallel = sequence_parallel;
    config.layout.chunk_layers = chunk_layers;
    return config;
  }
};

// The vocabulary and the MLPs' widths are odd, so no tensor group divides them.
EngineConfig Moe() {
  EngineConfig config = WithEveryRouterOption(SmallMoe());
  config.model.shape.layers = 4;
  config.model.shape.ffn = 31;
  config.model.shape.dense_layers = {0};
  return config;
}

EngineConfig Dense() {
  EngineConfig config = SmallMoe();
  layout::ModelShape& shape = config.model.shape;
  shape.layers = 4;
  shape.experts = 0;
  shape.ffn = 31;
  shape.hidden = 23;
  shape.rotary = false;
  shape.max_position_embeddings = kSequence + 1;
  config.model.loss_terms = {kLmLoss};
  return config;
}

void ExpectEachLayoutAgrees(const EngineConfig& config, const std::vector<Layout>& layouts) {
  const auto evaluating = [](double& loss) {
    return [&loss](int64_t step, Engine& engine, Communicator& communicator) {
      if (step != 1) return;
      const double all = engine.Evaluate(GlobalBatch(9, communicator))->lm_loss();
      if (communicator.grid().rank == 0) loss = all;
    };
  };
  double expected_evaluation = 0;
  const auto expected = Train(config, {}, 3, evaluating(expected_evaluation));
  for (const Layout& layout : layouts) {
    SCOPED_TRACE(layout.name);
    double evaluation = 0;
    const auto actual = Train(layout.Applied(config), layout.ranks, 3, evaluating(evaluation));
    ExpectClose(actual->first_gradients.values(), expected->first_gradients.values(), 1e-5);
    ExpectClose(actual->masters.values(), expected->masters.values(), 1e-3);
    EXPECT_NEAR(evaluation, expected_evaluation, 1e-5);
    ASSERT_EQ(actual->steps.size(), 3);
    for (size_t step = 0; step < 3; ++step) {
      for (const LossTerm& term : config.model.loss_terms) {
        EXPECT_NEAR(actual->steps[step].loss(term), expected->steps[step].loss(term), 1e-5);
      }
      EXPECT_NEAR(actual->steps[step].gradient_norm, expected->steps[step].gradient_norm, 1e-5);
      EXPECT_EQ(ExpertTokens(actual->steps[step]), ExpertTokens(expected->steps[step]));
    }
  }
}

TEST_F(EngineTest, EverySplitOfADenseModelGivesTheSameGradientsAndNorm) {
  ExpectEachLayoutAgrees(Dense(),
                         {{"TP 2", {2, 1, 2}},
                          {"TP 2, SP", {2, 1, 2}, true},
                          {"PP 2", {2, 1, 1, 2}},
                          {"PP 2, interleaved", {2, 1, 1, 2}, false, {1, 1, 1, 1}},
                          {"PP 3, uneven", {3, 1, 1, 3}, false, {1, 2, 1}},
                          {"TP 2, PP 2, DP 2", {8, 1, 2, 2}},
                          {"the same, SP, interleaved", {8, 1, 2, 2}, true, {1, 1, 1, 1}}});
}

TEST_F(EngineTest, EverySplitOfAnMoeModelGivesTheSameGradientsAndNorm) {
  ExpectEachLayoutAgrees(Moe(), {{"TP 2", {2, 1, 2}, true},
                                 {"TP 2, EP 2", {2, 2, 2}, true},
                                 {"PP 2", {2, 1, 1, 2}},
                                 {"PP 2, interleaved", {2, 1, 1, 2}, false, {1, 1, 1, 1}},
                                 {"PP 2, EP 2", {4, 2, 1, 2}},
                                 {"PP 4, the first without experts", {4, 1, 1, 4}},
                                 {"TP 2, PP 2, DP 2, EP 4", {8, 4, 2, 2}, true}});
}

Ranks WithContext(int size, Ranks ranks) {
  ranks.context_parallel = size;
  return ranks;
}

EngineConfig WithHeads(int64_t heads, int64_t key_value_heads, EngineConfig config) {
  config.model.shape.heads = heads;
  config.model.shape.key_value_heads = key_value_heads;
  return config;
}

// Four heads split by heads, with one key head that both ranks need, or two. Three split by
// queries.
TEST_F(EngineTest, ContextParallelRanksGiveOneRanksGradients) {
  const Layout two{"CP 2", WithContext(2, {2})};
  ExpectEachLayoutAgrees(Dense(), {two, {"CP 2, TP 2, DP 2", WithContext(2, {8, 1, 2})}});
  ExpectEachLayoutAgrees(WithHeads(4, 1, WithDocumentsAndScales(Dense())), {two});
  ExpectEachLayoutAgrees(WithHeads(3, 1, WithDocumentsAndScales(Dense())), {two});
  ExpectEachLayoutAgrees(WithLatentAttention(Moe()), {two});
  EngineConfig all = WithRecompute(WithEveryLayerOption(Moe()));
  // At a clamp's corner, rounding decides whether an element has a gradient.
  all.model.glu_clamp = std::numeric_limits<double>::infinity();
  for (const int64_t heads : {3, 4}) {
    ExpectEachLayoutAgrees(WithHeads(heads, heads, all),
                           {two, {"CP 2, EP 2, PP 2", WithContext(2, {4, 2, 1, 2})}});
  }
  const kernels::ScopedReferenceBackend reference;
  ExpectEachLayoutAgrees(WithHeads(3, 3, WithDocumentsAndScales(Moe())), {two});
}

// Conversations are padded to divide. A step has an empty micro-batch, which leaves ranks no query.
TEST_F(EngineTest, ContextParallelRanksTuneAsOneRankDoes) {
  const EngineConfig sft = WithConversations(WithEveryRouterOption(SmallMoe()));
  for (EngineConfig config : {WithEveryLayerOption(sft), WithAdapters(WithHeads(6, 2, sft), 3),
                              WithDpo(WithoutDropout(sft))}) {
    const auto expected = Train(config, {}, 2);
    for (const int size : {3, 4})
      ExpectTheSameJob(*Train(config, WithContext(size, {size}), 2), *expected);
    config.model.sequence_parallel = true;
    ExpectTheSameJob(*Train(WithShardedWeights(config), WithContext(4, {8, 4, 2}), 2), *expected);
  }
}

TEST_F(EngineTest, FourTensorRanksNeedNotDivideTheHiddenStatesAndTheReferenceBackendAgrees) {
  EngineConfig config = Dense();
  config.model.shape.key_value_heads = 4;
  config.model.shape.tied_output = false;
  config.layout.sharded = false;
  const kernels::ScopedReferenceBackend reference;
  ExpectEachLayoutAgrees(config, {{"TP 4", {4, 1, 4}}, {"TP 2, PP 2", {4, 1, 2, 2}, true}});
}

TEST_F(EngineTest, EveryKindOfAttentionSplitsByHeadsWithDocumentsAndScales) {
  EngineConfig across = Dense();
  across.model.shape.layers = 2;
  across.model.documents = {7, 0, true, true, true};
  across.model.scales = {2, 0.7, 1.5, 3};
  EngineConfig latent = across;
  across.model.shape.qk_norm_across_heads = true;
  latent.model.shape.latent = {
      .q_lora_rank = 9, .kv_lora_rank = 7, .qk_nope_head_dim = 2, .v_head_dim = 5};
  latent.model.shape.key_value_heads = 4;
  latent.model.shape.rotary = true;
  latent.model.rope = {.dims = 4, .first_dim = 2, .interleaved = true};
  for (const EngineConfig& config : {across, latent}) {
    ExpectEachLayoutAgrees(config, {{"TP 2", {2, 1, 2}}, {"TP 2, SP", {2, 1, 2}, true}});
  }
}

TEST_F(EngineTest, NoSplitChangesTheInitialWeightsOrTheirDigest) {
  ExpectIdentical(*Train(Layout{"", {}, true}.Applied(Moe()), {8, 2, 2, 2}, 0),
                  *Train(Moe(), {}, 0));
}

TEST_F(EngineTest, FeaturesChangeNoBitUnderAnySplit) {
  const std::pair<EngineConfig, Layout> cases[] = {
      {Dense(), {"TP 2", {2, 1, 2}}},
      {Dense(), {"TP 2, DP 2", {4, 1, 2}}},
      {Moe(), {"TP 2, EP 2", {2, 2, 2}, true}},
      {Moe(), {"PP 2, EP 2", {4, 2, 1, 2}}},
      {WithHeads(3, 1, Moe()), {"CP 2, EP 2", WithContext(2, {2, 2})}},
      {Moe(), {"TP 2, PP 2, EP 2, interleaved", {8, 2, 2, 2}, true, {1, 1, 1, 1}}}};
  for (const auto& [config, layout] : cases) {
    SCOPED_TRACE(layout.name);
    EngineConfig plain = layout.Applied(config);
    plain.model.bf16 = true;
    plain.layout.sharded = false;
    EngineConfig all = WithOverlap(plain);
    all.layout.sharded = true;
    all.gather.learn_order = true;
    all.optimizer.residual_masters = true;
    all.model.recomputed_groups = {{0, 1}, {2, 3}};
    all.model.layers_recomputing_activation = {1, 3};
    const auto actual =
        Train(all, layout.ranks, 4, [&](int64_t step, Engine& engine, Communicator& communicator) {
          if (step == 1) engine.Evaluate(GlobalBatch(0, communicator));
          // One step moves the experts of one stage alone, and the others those of both.
          if (plain.model.shape.has_experts() && step < 3) {
            RotateExperts(engine, step == 1 ? std::vector{3} : std::vector{1, 2, 3});
          }
        });
    ExpectIdentical(*actual, *Train(plain, layout.ranks, 4));
    EXPECT_EQ(actual->steps.back().metric("gathers_out_of_order"), 0);
  }
}

TEST_F(EngineTest, ExpertReplicasWorkOnEveryStage) {
  EngineConfig config = WithOverlap(Moe());
  config.model.router.capacity_factor = 0;
  const auto expected = Train(config, {}, 2);
  config.model.spare_slots = 1;
  const Layout layout{"", {4, 2, 2, 2}, true, {1, 1, 1, 1}};
  const auto actual = Train(layout.Applied(config), layout.ranks, 2);
  ExpectClose(actual->first_gradients.values(), expected->first_gradients.values(), 1e-5);
  EXPECT_GT(actual->steps[0].layers.back().replicas + actual->steps[1].layers.back().replicas, 0);
}

}  // namespace
}  // namespace ballast::trainer
