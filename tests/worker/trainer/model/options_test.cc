// Compares document masks, scales and partial RoPE with computations that must be equivalent.

#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <gmock/gmock.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/support/engine/small_moe.h"
#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/model/output_head.h"

namespace ballast::trainer {
namespace {

EngineConfig SmallDense() {
  EngineConfig config = SmallMoe();
  config.model.shape.experts = 0;
  config.model.loss_terms = {kLmLoss};
  config.model.shape.ffn = 31;
  config.model.shape.max_position_embeddings = kSequence;
  config.model.hidden_dropout = config.model.attention_dropout = 0;
  return config;
}

struct LossAndGradients {
  double loss = 0;
  LogicalValues gradients;
};

// Runs one step, in which each sample is a micro-batch.
LossAndGradients OneStep(const EngineConfig& config,
                         const std::vector<std::vector<int64_t>>& samples,
                         const std::function<void(const Engine&)>& prepare = {}) {
  LossAndGradients result;
  RunRanks(1, 1, [&](distributed::Communicator& communicator) {
    Engine engine(config, communicator);
    if (prepare) prepare(engine);
    engine.ComputeGradients(
        {std::ssize(samples),
         [&](int64_t index) { return MicroBatch{at::tensor(samples[index]).unsqueeze(0)}; }},
        0);
    Assembler gradients;
    gradients.AddGradients(engine);
    result = {engine.Update().lm_loss(), gradients.values()};
  });
  return result;
}

TEST_F(EngineTest, PackedDocumentsTrainAsSeparateSamples) {
  const std::vector<int64_t> packed = {1, 2, 3, 50, 4, 5, 6, 50, 7};
  EngineConfig config = SmallDense();
  const LossAndGradients apart = OneStep(config, {{1, 2, 3, 50, 4}, {4, 5, 6, 50, 7}});
  EXPECT_GT(std::abs(OneStep(config, {packed}).loss - apart.loss), 1e-3);
  for (const DocumentRules rules : {DocumentRules{50, 0, true, true}, {-1, 4, true, true}}) {
    config.model.documents = rules;
    const LossAndGradients together = OneStep(config, {packed});
    EXPECT_NEAR(together.loss, apart.loss, 1e-6);
    ExpectClose(together.gradients, apart.gradients, 1e-5);
  }

  // The loss mask leaves out the prediction made from an EOD token.
  config.model.documents = {50, 0, true, true, true};
  const LossAndGradients masked = OneStep(config, {packed});
  const LossAndGradients expected = OneStep(SmallDense(), {{1, 2, 3, 50}, {4, 5, 6, 50}});
  EXPECT_NEAR(masked.loss, expected.loss, 1e-6);
  ExpectClose(masked.gradients, expected.gradients, 1e-5);
}

TEST_F(EngineTest, AScaleIsTheSameAsScalingItsMatrix) {
  EngineConfig config = SmallDense();
  config.model.shape.tied_output = false;
  const std::map<std::string, float> factors = {
      {"embedding.weight", 2 * 3}, {"positions.weight", 3}, {"output.weight", 0.5}};
  LossAndGradients expected = OneStep(config, {{1, 2, 3, 4, 5}}, [&](const Engine& engine) {
    for (const auto& [name, factor] : factors) engine.store().Get(name).weight().mul_(factor);
  });
  for (const auto& [name, factor] : factors) {
    for (float& value : expected.gradients.at(name)) value *= factor;
  }
  config.model.scales = {.words = 2, .embedding = 3, .logits = 0.5};
  const LossAndGradients actual = OneStep(config, {{1, 2, 3, 4, 5}});
  EXPECT_NEAR(actual.loss, expected.loss, 1e-6);
  ExpectClose(actual.gradients, expected.gradients, 1e-5);
}

TEST_F(EngineTest, LogitSoftCappingHasTheKnownValueAndAutogradsGradient) {
  ModelConfig config = SmallDense().model;
  config.scales = {.logits = 2, .logit_cap = 30};
  params::ParameterStore store(config, {}, {});
  store.set_hooks({[](int) {}, [](int) {}});
  const model::OutputHead head(store, config, {});
  const at::Tensor weight = store.Get("embedding.weight").weight();
  weight[0].fill_(20.0 / 22);
  EXPECT_NEAR(head.Logits(weight.new_ones({1, 22}))[0][0].item<float>(), 26.1018, 1e-4);

  const at::Tensor hidden = (TestValues(1, {5, 22}, at::kFloat) * 8).requires_grad_();
  const at::Tensor labels = at::tensor(std::vector<int64_t>{0, 1, 2, 3, 4});
  const at::Tensor logits = (hidden.mm(weight.t()) * 2 / 30).tanh() * 30;
  const at::Tensor expected = -logits.log_softmax(1).gather(1, labels.unsqueeze(1)).mean();
  expected.backward();
  const model::LmLoss loss = head.ComputeLoss(
      hidden, labels, {.samples = 1, .sequence = 5, .training = true, .loss_weight = 1});
  EXPECT_NEAR(loss.mean.item<double>(), expected.item<double>(), 1e-4);
  EXPECT_TRUE(loss.hidden_gradient.allclose(hidden.grad(), 1e-4, 1e-6));
}

TEST(RopeTest, RotatesInterleavedPairsOfPartOfAHeadAndBackwardUndoesIt) {
  const kernels::RopeTable table =
      kernels::MakeRopeTable(2, {.base = 100, .dims = 4, .first_dim = 1, .interleaved = true});
  const at::Tensor head = at::tensor({7.0F, 1.0F, 0.0F, 0.0F, 1.0F, 8.0F}).repeat({1, 2, 1, 1});
  const at::Tensor rotated = kernels::ApplyRope(table, head, kernels::RopeDirection::kForward);
  // At position 1, the pair (1, 0) rotates by 1 radian and the pair (0, 1) by 0.1.
  const at::Tensor expected =
      at::tensor({7.0F, std::cos(1.0F), -std::sin(0.1F), std::sin(1.0F), std::cos(0.1F), 8.0F});
  EXPECT_TRUE(rotated[0][1][0].allclose(expected));
  EXPECT_TRUE(kernels::ApplyRope(table, rotated, kernels::RopeDirection::kBackward)
                  .allclose(head, 1e-5, 1e-6));
}

}  // namespace
}  // namespace ballast::trainer
