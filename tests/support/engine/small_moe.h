#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include "tests/support/engine/ranks.h"

// A tiny MoE job that the engine's tests train on any layout.
namespace ballast::trainer {

inline constexpr int64_t kSequence = 19;
inline constexpr int64_t kMicroBatch = 2;
inline constexpr int64_t kGlobalBatch = 8;
inline constexpr int64_t kVocabulary = 53;
inline constexpr double kLearningRate = 1e-2;

struct Ranks {
  int world = 1;
  int expert_parallel = 1;
  int tensor_parallel = 1;
  int stages = 1;
  bool on_device = false;
  bool one_micro_batch = false;  // Each rank leaves out the rest of its share of a step.
  int context_parallel = 1;
};

// Odd widths, biases, dropout, a balancing loss, and a clip that is always active.
EngineConfig SmallMoe();
EngineConfig WithOverlap(EngineConfig config);
EngineConfig WithEveryRouterOption(EngineConfig config);
EngineConfig WithConversations(EngineConfig config);
EngineConfig WithAdapters(EngineConfig config, int64_t rank);
EngineConfig WithoutDropout(EngineConfig config);
EngineConfig WithDocumentsAndScales(EngineConfig config);
EngineConfig WithLatentAttention(EngineConfig config);
EngineConfig WithRecompute(EngineConfig config);
EngineConfig WithDpo(EngineConfig config);
EngineConfig InBf16(EngineConfig config);
EngineConfig WithShardedWeights(EngineConfig config);
EngineConfig WithReleasedGradients(EngineConfig config);
// A window, sinks, a gate, norms after the branches, a clamped activation and a prediction module.
EngineConfig WithEveryLayerOption(EngineConfig config);
EngineConfig WithMuon(EngineConfig config);

MicroBatch SamplesFrom(int64_t first);
// The job's micro-batch of that index: a pair of unequal samples, or once in each step nothing.
MicroBatch ConversationsFrom(int64_t index);

// Every layout cuts the global batch into the same micro-batches, and only gives them to other
// ranks. That holds the balancing loss, which is per micro-batch, equal among layouts.
Batches GlobalBatch(int64_t step, const distributed::Communicator& communicator);
Batches GlobalConversations(int64_t step, const distributed::Communicator& communicator);

struct Record {
  std::vector<StepResult> steps;  // As rank 0 saw them.
  Assembler first_gradients;
  Assembler masters;
  uint64_t digest = 0;

  std::vector<double> Losses() const;
};

using BeforeStep = std::function<void(int64_t step, Engine&, distributed::Communicator&)>;

std::unique_ptr<Record> Train(const EngineConfig& config, Ranks ranks, int64_t steps,
                              const BeforeStep& before_step = {});

void ExpectIdentical(const Record& actual, const Record& expected);
// They agree up to fp32's rounding.
void ExpectTheSameJob(const Record& actual, const Record& expected);

// By layer and expert.
std::vector<std::vector<double>> ExpertTokens(const StepResult& step);

// Moves every expert three slots on, so that most change rank and some only their slot.
void RotateExperts(Engine& engine, const std::vector<int>& layers = {0, 1});

// Makes the routers' logits these, whatever the token.
void ForceScores(const Engine& engine, const std::vector<float>& scores);

class EngineTest : public ::testing::Test {
 protected:
  void SetUp() override { at::set_num_threads(1); }
};

}  // namespace ballast::trainer
