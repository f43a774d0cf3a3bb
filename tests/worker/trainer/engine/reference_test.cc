// Compares the engine with transformers and torch.optim.AdamW. See fixtures/make_fixtures.py.
#include <cstring>
#include <fstream>
#include <iterator>
#include <optional>

#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include "nlohmann/json.hpp"
#include "tests/support/engine/ranks.h"
#include "worker/trainer/kernels/backend.h"

namespace ballast::trainer {
namespace {

using Scores = RouterConfig::Scores;

constexpr int64_t kSteps = 10;
constexpr int64_t kBatch = 3;
constexpr int64_t kFixtureSequence = 11;

LogicalValues ReadFixture(const std::string& stem) {
  std::ifstream file("fixtures/" + stem + ".safetensors", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  uint64_t header_size = 0;
  std::memcpy(&header_size, &bytes.at(0), sizeof header_size);
  const auto header = nlohmann::json::parse(bytes.substr(8, header_size));
  LogicalValues tensors;
  for (const auto& [name, entry] : header.items()) {
    const size_t begin = entry["data_offsets"][0];
    const size_t end = entry["data_offsets"][1];
    tensors[name].resize((end - begin) / sizeof(float));
    std::memcpy(tensors[name].data(), &bytes.at(8 + header_size + begin), end - begin);
  }
  return tensors;
}

LogicalValues Under(const std::string& prefix, const LogicalValues& all) {
  LogicalValues some;
  for (const auto& [name, values] : all) {
    if (name.starts_with(prefix)) some[name.substr(prefix.size())] = values;
  }
  return some;
}

ModelConfig Gpt2() {
  return {.shape = {.layers = 2,
                    .hidden = 18,
                    .heads = 3,
                    .key_value_heads = 3,
                    .head_dim = 6,
                    .ffn = 27,
                    .vocabulary = 37,
                    .max_position_embeddings = kFixtureSequence + 2,
                    .tied_output = true,
                    .activation = layout::Activation::kGeluTanh,
                    .linear_bias = true,
                    .qkv_bias = true},
          .seq_length = kFixtureSequence};
}

ModelConfig Qwen3Moe() {
  return {.shape = {.layers = 2,
                    .hidden = 14,
                    .heads = 4,
                    .key_value_heads = 2,
                    .head_dim = 6,
                    .experts = 4,
                    .expert_ffn = 9,
                    .top_k = 2,
                    .vocabulary = 37,
                    .norm = layout::NormKind::kRmsNorm,
                    .activation = layout::Activation::kSwiglu,
                    .qk_norm = true,
                    .rotary = true},
          .seq_length = kFixtureSequence,
          .norm_epsilon = 1e-6,
          .rope = {.base = 500, .dims = 6}};
}

void Compare(const LogicalValues& fixture, const ModelConfig& model,
             distributed::Communicator& communicator) {
  Engine engine(
      {.model = model,
       .optimizer = {.beta2 = 0.95, .epsilon = 1e-4, .weight_decay = 0.1, .clip_norm = 0.5}},
      communicator);
  SetWeights(engine, Under("initial/", fixture));
  const at::Tensor tokens = at::empty({kSteps, kBatch, kFixtureSequence + 1}, at::kLong);
  std::ranges::copy(fixture.at("tokens"), tokens.data_ptr<int64_t>());

  const at::Tensor logits = engine.Logits(tokens[0].slice(1, 0, -1));
  const float* const first = logits.data_ptr<float>();
  ExpectClose({{"", {first, first + logits.numel()}}}, Under("logits", fixture), 1e-5);

  const std::vector<float>& history = fixture.at("loss_aux_norm");
  for (int64_t step = 0; step < kSteps; ++step) {
    SCOPED_TRACE(step);
    engine.ComputeGradients({1, [&](int64_t) { return MicroBatch{tokens[step]}; }}, 1e-2);
    if (step == 0) {
      Assembler gradients;
      gradients.AddGradients(engine);
      ExpectClose(gradients.values(), Under("gradient/", fixture), 2e-5);
    }
    const StepResult result = engine.Update();
    EXPECT_NEAR(result.lm_loss(), history[3 * step], 1e-5);
    EXPECT_NEAR(result.loss(kAuxLoss), history[3 * step + 1], 1e-5);
    EXPECT_NEAR(result.gradient_norm, history[3 * step + 2], 1e-4);
  }
  Assembler weights;
  weights.AddMasters(engine);
  ExpectClose(weights.values(), Under("final/", fixture), 5e-5);
}

void CompareBothBackends(const std::string& stem, const ModelConfig& model) {
  const LogicalValues fixture = ReadFixture(stem);
  RunRanks(1, 1, [&](distributed::Communicator& communicator) {
    Compare(fixture, model, communicator);
    SCOPED_TRACE("reference back end");
    const kernels::ScopedReferenceBackend reference;
    Compare(fixture, model, communicator);
  });
}

TEST(ReferenceTest, Gpt2) { CompareBothBackends("gpt2", Gpt2()); }

TEST(ReferenceTest, Qwen3Moe) { CompareBothBackends("qwen3_moe", Qwen3Moe()); }

TEST(ReferenceTest, Qwen3MoeWithSoftmaxFirstAndBalancingLoss) {
  ModelConfig model = Qwen3Moe();
  model.router = {.scores = Scores::kPreSoftmax};
  model.loss_terms.push_back(kAuxLoss.Times(0.3));
  CompareBothBackends("qwen3_moe_balanced", model);
}

TEST(ReferenceTest, Qwen2MoeWithAGatedSharedExpertAndACapacity) {
  ModelConfig model = Qwen3Moe();
  model.shape.qk_norm = false;
  model.shape.qkv_bias = true;
  model.shape.shared_ffn = 13;
  model.shape.shared_gate = true;
  model.router = {.scores = Scores::kPreSoftmax, .capacity_factor = 0.9};
  CompareBothBackends("qwen2_moe_capped", model);
}

TEST(ReferenceTest, Glm4MoeWithBiasGroupsAndBothLosses) {
  ModelConfig model = Qwen3Moe();
  model.shape.ffn = 21;
  model.shape.dense_layers = {0};
  model.shape.experts = 12;
  model.shape.top_k = 4;
  model.shape.shared_ffn = 18;
  model.shape.expert_bias = true;
  model.router = {.scores = Scores::kSigmoid,
                  .scaling_factor = 2.5,
                  .bias_update_rate = 0.03,
                  .num_groups = 4,
                  .group_topk = 2};
  model.loss_terms = {kLmLoss, kSeqAuxLoss.Times(0.3), kZLoss.Times(0.05)};
  CompareBothBackends("glm4_moe_expert_bias", model);
}

}  // namespace
}  // namespace ballast::trainer
