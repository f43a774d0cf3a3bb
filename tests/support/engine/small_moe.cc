#include "tests/support/engine/small_moe.h"

#include <algorithm>

#include <ATen/ops/empty.h>

namespace ballast::trainer {

using distributed::Communicator;

EngineConfig SmallMoe() {
  return {.model = {.shape = {.layers = 2,
                              .hidden = 22,
                              .heads = 4,
                              .key_value_heads = 2,
                              .head_dim = 6,
                              .experts = 8,
                              .expert_ffn = 37,
                              .top_k = 4,
                              .vocabulary = kVocabulary,
                              .tied_output = true,
                              .activation = layout::Activation::kSwiglu,
                              .qk_norm = true,
                              .rotary = true,
                              .linear_bias = true,
                              .qkv_bias = true},
                    .seed = 5,
                    .seq_length = kSequence,
                    .init_std = 0.2,
                    .rope = {.dims = 6},
                    .hidden_dropout = 0.1,
                    .attention_dropout = 0.2,
                    .loss_terms = {kLmLoss, kAuxLoss.Times(0.1)}},
          .layout = {.sharded = true},
          .optimizer = {.epsilon = 1e-4, .clip_norm = 0.1}};
}

EngineConfig WithOverlap(EngineConfig config) {
  config.layout.bucket_elements = 400;
  config.overlap_reduce = true;
  config.gather.overlap = true;
  return config;
}

EngineConfig WithEveryRouterOption(EngineConfig config) {
  config.model.shape.expert_bias = true;
  config.model.shape.shared_ffn = 29;
  config.model.shape.shared_gate = true;
  config.model.router = {.scores = RouterConfig::Scores::kSigmoid,
                         .scaling_factor = 2.5,
                         .bias_update_rate = 0.02,
                         .num_groups = 4,
                         .group_topk = 3,
                         .capacity_factor = 1.1};
  config.model.loss_terms = {kLmLoss, kSeqAuxLoss.Times(0.1), kZLoss.Times(0.01)};
  return config;
}

EngineConfig WithConversations(EngineConfig config) {
  config.model.conversations = true;
  return config;
}

EngineConfig WithAdapters(EngineConfig config, int64_t rank) {
  config.model.shape.lora = {.rank = rank,
                             .scale = 2,
                             .targets = {"attention.query", "attention.value", "attention.output",
                                         "router", "experts.gate", "experts.up", "experts.down"}};
  return config;
}

MicroBatch SamplesFrom(int64_t first) {
  MicroBatch batch{at::empty({kMicroBatch, kSequence + 1}, at::kLong), first};
  for (int64_t i = 0; i < batch.tokens.numel(); ++i) {
    batch.tokens.data_ptr<int64_t>()[i] =
        static_cast<int64_t>(layout::Mix64(first * (kSequence + 1) + i) % kVocabulary);
  }
  return batch;
}

Batches GlobalBatch(int64_t step, const Communicator& communicator) {
  const layout::RankGrid grid = communicator.grid();
  return {kGlobalBatch / kMicroBatch / grid.data_parallel(), [=](int64_t index) {
            return SamplesFrom(step * kGlobalBatch +
                               (index * grid.data_parallel() + grid.data_index()) * kMicroBatch);
          }};
}

MicroBatch ConversationsFrom(int64_t index) {
  constexpr int64_t kMicroBatches = kGlobalBatch / kMicroBatch;
  ConversationBatch batch{
      .first_token = 2 * kSequence * index, .token_share = 1.0 / kMicroBatches, .weight = 0.1};
  if (index % kMicroBatches == 1) return {.conversations = batch};
  for (const int64_t length : {kSequence - index % 3, 3 + index % 2}) {
    batch.samples.lengths.push_back(length);
    for (int64_t i = 0; i < length; ++i) {
      const uint64_t random = layout::Mix64(batch.first_token + batch.samples.tokens());
      batch.samples.ids.push_back(static_cast<int32_t>(random % kVocabulary));
      batch.samples.trained.push_back(i >= length / 2);
    }
  }
  return {.conversations = batch};
}

Batches GlobalConversations(int64_t step, const Communicator& communicator) {
  const layout::RankGrid grid = communicator.grid();
  return {kGlobalBatch / kMicroBatch / grid.data_parallel(), [=](int64_t index) {
            return ConversationsFrom(step * kGlobalBatch / kMicroBatch +
                                     index * grid.data_parallel() + grid.data_index());
          }};
}

std::vector<double> Record::Losses() const {
  std::vector<double> losses;
  losses.reserve(steps.size());
  for (const StepResult& step : steps) losses.push_back(step.lm_loss());
  return losses;
}

std::vector<std::vector<double>> ExpertTokens(const StepResult& step) {
  std::vector<std::vector<double>> tokens;
  tokens.reserve(step.layers.size());
  for (const LayerLoad& load : step.layers) tokens.push_back(load.expert_tokens);
  return tokens;
}

std::unique_ptr<Record> Train(const EngineConfig& config, Ranks ranks, int64_t steps,
                              const BeforeStep& before_step) {
  auto record = std::make_unique<Record>();
  RunRanks(
      {ranks.world, ranks.expert_parallel, 0, ranks.tensor_parallel, ranks.stages},
      [&](Communicator& communicator) {
        Engine engine(config, communicator);
        const bool first_rank = communicator.grid().rank == 0;
        for (int64_t step = 0; step < steps; ++step) {
          if (before_step) before_step(step, engine, communicator);
          engine.ComputeGradients(config.model.conversations
                                      ? GlobalConversations(step, communicator)
                                      : GlobalBatch(step, communicator));
          if (step == 0) record->first_gradients.AddGradients(engine);
          const StepResult result = engine.Update(kLearningRate);
          if (first_rank) record->steps.push_back(result);
        }
        record->masters.AddMasters(engine);
        const uint64_t digest = engine.WeightsDigest();
        if (first_rank) record->digest = digest;
      },
      ranks.on_device);
  return record;
}

void ExpectIdentical(const Record& actual, const Record& expected) {
  EXPECT_EQ(actual.Losses(), expected.Losses());
  EXPECT_TRUE(actual.masters.values() == expected.masters.values());
  EXPECT_EQ(actual.digest, expected.digest);
}

void RotateExperts(Engine& engine, const std::vector<int>& layers) {
  for (const int layer : layers) {
    placement::Placement rotated = engine.placement(layer);
    std::ranges::rotate(rotated.expert_in_slot, rotated.expert_in_slot.begin() + 3);
    engine.MoveExperts(layer, rotated);
  }
}

void ForceScores(const Engine& engine, const std::vector<float>& scores) {
  for (const std::string layer : {"layers.0", "layers.1"}) {
    engine.store().Get(layer + ".router.weight").weight().zero_();
    for (size_t expert = 0; expert < scores.size(); ++expert) {
      engine.store().Get(layer + ".router.bias").weight()[expert].fill_(scores[expert]);
    }
  }
}

}  // namespace ballast::trainer
