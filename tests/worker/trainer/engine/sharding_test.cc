// Sharded weights and gradients, and released gradients, against the job that keeps them whole.

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "tests/support/engine/small_moe.h"

namespace ballast::trainer {
namespace {

using ShardingTest = EngineTest;

void MigrateAndEvaluate(int64_t step, Engine& engine, distributed::Communicator& communicator) {
  if (step != 2) return;
  if (engine.store().local_experts() > 0) RotateExperts(engine);
  engine.Evaluate(GlobalConversations(0, communicator));
}

std::vector<double> GradientNorms(const Record& record) {
  std::vector<double> norms;
  norms.reserve(record.steps.size());
  for (const StepResult& step : record.steps) norms.push_back(step.gradient_norm);
  return norms;
}

std::map<std::string, EngineConfig> SavingsOf(const EngineConfig& plain) {
  EngineConfig gradients = plain;
  gradients.layout.shards_gradients = true;
  EngineConfig learnt = WithOverlap(WithShardedWeights(plain));
  learnt.gather.learn_order = true;
  EngineConfig least = WithReleasedGradients(learnt);
  least.gather.budget_bytes = 1;
  EngineConfig unsharded = WithReleasedGradients(plain);
  unsharded.layout.sharded = false;
  return {{"ZeRO-2", gradients},
          {"ZeRO-3", WithShardedWeights(plain)},
          {"ZeRO-3, small buckets in learnt order", learnt},
          {"released, with the least budget", least},
          {"released after an all-reduce", unsharded}};
}

void ExpectNoSavingChangesABit(EngineConfig plain, Ranks ranks) {
  plain.optimizer.clip_norm = 0;
  ranks.one_micro_batch = true;
  const auto expected = Train(plain, ranks, 3, MigrateAndEvaluate);
  for (const auto& [name, config] : SavingsOf(plain)) {
    SCOPED_TRACE(name);
    const auto actual = Train(config, ranks, 3, MigrateAndEvaluate);
    ExpectIdentical(*actual, *expected);
    EXPECT_EQ(GradientNorms(*actual), GradientNorms(*expected));
  }
}

TEST_F(ShardingTest, OneMicroBatchChangesNoBitInAnyLayout) {
  EngineConfig config = InBf16(WithRecompute(WithEveryRouterOption(SmallMoe())));
  config.model.sequence_parallel = true;
  for (const Ranks ranks : {Ranks{}, {3}, {4, 2}, {4, 2, 2}, {4, 1, 1, 2}}) {
    SCOPED_TRACE(testing::Message() << ranks.world << " ranks, EP " << ranks.expert_parallel);
    ExpectNoSavingChangesABit(config, ranks);
  }
  // Only a dense model may leave the sequence whole under tensor parallelism.
  config = SmallMoe();
  config.model.shape.experts = 0;
  config.model.shape.ffn = 37;
  config.model.loss_terms = {kLmLoss};
  ExpectNoSavingChangesABit(config, {4, 1, 2});
}

TEST_F(ShardingTest, OneMicroBatchChangesNoBitOfAnyModel) {
  EngineConfig untied = WithLatentAttention(WithDocumentsAndScales(SmallMoe()));
  untied.model.shape.tied_output = false;
  untied.model.router.round_robin = true;
  EngineConfig replicas = WithRecompute(SmallMoe());
  replicas.model.spare_slots = 2;
  EngineConfig compact = InBf16(WithMuon(SmallMoe()));
  compact.model.bf16_gradients = true;
  compact.optimizer.first_moment = compact.optimizer.second_moment = layout::StateFormat::kFp8;
  const EngineConfig dpo = WithDpo(WithConversations(WithoutDropout(SmallMoe())));
  EngineConfig shared_base = WithAdapters(dpo, 3);
  shared_base.model.dpo = {.shares_base = true};
  for (int number = 0;
       const EngineConfig& config :
       {untied, WithEveryLayerOption(SmallMoe()), replicas, compact, dpo, WithAdapters(dpo, 3),
        shared_base, WithAdapters(WithConversations(replicas), 3)}) {
    SCOPED_TRACE(number++);
    ExpectNoSavingChangesABit(config, {4, 2});
  }
}

// One rank's micro-batch is empty, and the tied table's gradient decides when a layer's must go.
TEST_F(ShardingTest, ARankWithNoLabelsKeepsTheOrderOfMuonsExchanges) {
  EngineConfig config = WithMuon(WithConversations(SmallMoe()));
  config.model.shape.layers = 4;
  config.model.shape.vocabulary = 2000;
  ExpectNoSavingChangesABit(config, {2});
}

TEST_F(ShardingTest, SeveralMicroBatchesAgreeUpToRounding) {
  EngineConfig plain = SmallMoe();
  plain.model.shape.layers = 4;
  const auto expected = Train(plain, {}, 3);
  for (const bool learn : {false, true}) {
    EngineConfig config = WithShardedWeights(plain);
    config.gather.learn_order = learn;
    ExpectTheSameJob(*Train(config, {2}, 3), *expected);
    config.layout.chunk_layers = {1, 1, 1, 1};
    ExpectTheSameJob(*Train(config, {4, 1, 1, 2}, 3), *expected);
  }
  // With TP 2, two data-parallel ranks take two micro-batches each.
  plain.model.spare_slots = 1;
  plain.model.sequence_parallel = true;
  ExpectTheSameJob(*Train(WithShardedWeights(plain), {4, 2, 2}, 3), *expected);
}

TEST_F(ShardingTest, TheLearntOrderPrefetchesEveryGatherOfBothPasses) {
  EngineConfig config = WithOverlap(WithShardedWeights(SmallMoe()));
  config.model.shape.layers = 6;
  config.model.recomputed_groups = {{0, 2}, {2, 4}};
  const auto by_definition = Train(config, {2}, 3);
  config.gather.learn_order = true;
  const auto by_use = Train(config, {2}, 3);
  ExpectIdentical(*by_use, *by_definition);
  for (const size_t step : {1, 2}) {
    EXPECT_GT(by_definition->steps[step].metric("gathers_out_of_order"), 0);
    EXPECT_EQ(by_use->steps[step].metric("gathers_out_of_order"), 0);
  }
}

TEST_F(ShardingTest, ABudgetForTheWholeModelGathersEachBucketOnceInAStep) {
  EngineConfig config = WithShardedWeights(SmallMoe());
  config.model.shape.layers = 6;
  config.gather.learn_order = true;
  const auto gathers_per_bucket = [&config] {
    double buckets = 0;
    Train(config, {2}, 2, [&](int64_t step, Engine& engine, distributed::Communicator& ranks) {
      if (step == 0 || ranks.grid().rank > 0) return;
      buckets = std::ssize(engine.store().layout().buckets);
      tracing::Start();
    });
    const tracing::Recording recording = tracing::Stop();
    const auto is_gather = [](const tracing::Entry& entry) { return entry.name == "gather"; };
    return std::ranges::count_if(recording.entries, is_gather) / buckets;
  };
  // Both ranks record. The second may have begun its step before the recording did.
  EXPECT_GT(gathers_per_bucket(), 4);
  config.gather.budget_bytes = 1 << 30;
  EXPECT_LE(gathers_per_bucket(), 2);
}

}  // namespace
}  // namespace ballast::trainer
