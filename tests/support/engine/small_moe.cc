#include "tests/support/engine/small_moe.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <gmock/gmock.h>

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

EngineConfig WithShardedWeights(EngineConfig config) {
  config.layout.sharded = config.layout.shards_gradients = config.layout.shards_weights = true;
  return config;
}

EngineConfig WithReleasedGradients(EngineConfig config) {
  config.layout.releases_gradients = true;
  config.optimizer.clip_norm = 0;
  return config;
}

EngineConfig WithEveryLayerOption(EngineConfig config) {
  layout::ModelShape& shape = config.model.shape;
  shape.window = 6;
  shape.windowed_layers = {0};
  shape.sinks = layout::Sinks::kLearnt;
  shape.output_gate = shape.branch_norms = shape.gains_less_one = true;
  shape.activation = layout::Activation::kQuickGeglu;
  shape.layers += shape.prediction_layers = 1;
  config.model.glu_clamp = config.model.glu_offset = 1;
  config.model.loss_terms.push_back(kMtpLoss.Times(0.3));
  return config;
}

EngineConfig WithMuon(EngineConfig config) {
  config.layout.muon = true;
  config.optimizer.muon = {.nesterov = true, .extra_scale = 0.2, .iterates_in_bf16 = false};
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
      {ranks.world, ranks.expert_parallel, 0, ranks.tensor_parallel, ranks.stages,
       ranks.context_parallel},
      [&](Communicator& communicator) {
        Engine engine(config, communicator);
        const bool first_rank = communicator.grid().rank == 0;
        for (int64_t step = 0; step < steps; ++step) {
          if (before_step) before_step(step, engine, communicator);
          Batches batches = config.model.conversations ? GlobalConversations(step, communicator)
                                                       : GlobalBatch(step, communicator);
          if (ranks.one_micro_batch) batches.count = 1;
          engine.ComputeGradients(batches, kLearningRate);
          if (step == 0 && !config.layout.releases_gradients)
            record->first_gradients.AddGradients(engine);
          const StepResult result = engine.Update();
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

void ExpectTheSameJob(const Record& actual, const Record& expected) {
  EXPECT_THAT(actual.Losses(), testing::Pointwise(testing::DoubleNear(1e-4), expected.Losses()));
  EXPECT_NEAR(actual.steps[0].loss(kAuxLoss), expected.steps[0].loss(kAuxLoss), 1e-5);
  EXPECT_NEAR(actual.steps[0].loss(kZLoss), expected.steps[0].loss(kZLoss), 1e-4);
  EXPECT_NEAR(actual.steps[0].gradient_norm, expected.steps[0].gradient_norm, 1e-4);
  EXPECT_EQ(ExpertTokens(actual.steps[0]), ExpertTokens(expected.steps[0]));
  ExpectClose(actual.first_gradients.values(), expected.first_gradients.values(), 1e-4);
  ExpectClose(actual.masters.values(), expected.masters.values(), 1e-2);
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
