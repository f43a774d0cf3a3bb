#include "features/layouts/step_time.h"

#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "features/layouts/links.h"
#include "features/layouts/stage_split.h"
#include "features/resolve.h"
#include "plan/read.h"
#include "tests/support/job_text.h"

namespace ballast::features::layouts {
namespace {

// A GPT of 8 layers, whose step has 16 samples. A layer has 12 h^2 weights in its matrices.
constexpr double kLayers = 8, kHidden = 256, kSequence = 128, kVocabulary = 512, kBatch = 16;
constexpr double kLayerWeights = 12 * kHidden * kHidden;
constexpr double kWeights = kLayers * kLayerWeights + kVocabulary * kHidden;
// The forward pass of one sample, as in Narayanan et al. (2021), with half of attention masked.
constexpr double kLayerFlops = kSequence * (2 * kLayerWeights + 2 * kSequence * kHidden);
constexpr double kOutputFlops = kSequence * 2 * kVocabulary * kHidden;
constexpr double kSampleBytes = kSequence * kHidden * 2;

// A rank computes 10^9 operations and sends 10^6 bytes a second, and nothing else takes time.
v1::RateSettings PlainRates() {
  v1::RateSettings rates;
  rates.set_tflops(1e-3);
  rates.set_memory_bandwidth(1e12);
  rates.set_ranks_per_node(8);
  rates.set_intra_node_bandwidth(1e-3);
  rates.set_inter_node_bandwidth(1e-4);
  rates.set_host_bandwidth(1e-3);
  return rates;
}

StepTime TimeOf(const std::string& flags, const v1::RateSettings& rates = PlainRates(),
                bool on_gpu = false) {
  const Resolution resolution = ResolveWithoutMemory(
      SmallJob("num-layers=8 hidden-size=256 seq-length=128 tokenizer-type=NullTokenizer "
               "vocab-size=512 position-embedding-type=rope micro-batch-size=1 "
               "global-batch-size=16 bf16 " +
               flags));
  EXPECT_TRUE(resolution.valid) << resolution.Errors();
  const JobConfig job = plan::JobConfigOf(resolution.plan);
  return EstimateStepTime(job, ModelWeights(job.engine.model.shape), {}, rates, on_gpu);
}

auto About(double seconds) { return testing::DoubleNear(seconds, 1e-6 * seconds); }

TEST(StepTimeTest, RanksShareThreeForwardPassesOfOperations) {
  const double alone = 3 * kBatch * (kLayers * kLayerFlops + kOutputFlops) / 1e9;
  EXPECT_THAT(TimeOf("").total(), About(alone));
  EXPECT_THAT(TimeOf("world-size=4").compute, About(alone / 4));
  EXPECT_THAT(TimeOf("world-size=4 tensor-model-parallel-size=4").compute, About(alone / 4));
}

TEST(StepTimeTest, ARecomputedLayerRunsForwardOnceMore) {
  EXPECT_THAT(
      TimeOf("recompute-granularity=full recompute-method=block recompute-num-layers=3").recompute,
      About(3 * kBatch * kLayerFlops / 1e9));
}

TEST(StepTimeTest, ShardingSendsWhatZeroDoes) {
  // In a ring of four, a reduce-scatter or an all-gather sends three quarters of a tensor.
  const double per_byte = 0.75 * kWeights / 1e6;
  const std::string fsdp = "world-size=4 use-megatron-fsdp data-parallel-sharding-strategy=";
  EXPECT_THAT(TimeOf("world-size=4").data_parallel, About(per_byte * (4 + 4)));
  EXPECT_THAT(TimeOf("world-size=4 use-distributed-optimizer").data_parallel,
              About(per_byte * (4 + 2)));
  // Each rank has four micro-batches.
  EXPECT_THAT(TimeOf(fsdp + "optim_grads").data_parallel, About(per_byte * (4 * 4 + 2)));
  EXPECT_THAT(TimeOf(fsdp + "optim_grads_params").data_parallel, About(per_byte * 4 * (4 + 2 + 2)));
}

TEST(StepTimeTest, OverlapHidesNoMoreThanTheLastBackwardPass) {
  v1::RateSettings rates = PlainRates();
  rates.set_comm_overlap(1);
  const double backward = 2 * (kLayers * kLayerFlops + kOutputFlops) / 1e9;
  EXPECT_THAT(TimeOf("world-size=4 overlap-grad-reduce", rates).data_parallel,
              About(0.75 * kWeights * 8 / 1e6 - backward));
  rates.set_intra_node_bandwidth(100);
  EXPECT_EQ(TimeOf("world-size=4 overlap-grad-reduce", rates).data_parallel, 0);
}

TEST(StepTimeTest, TensorParallelismAllReducesFourTimesALayer) {
  // An all-reduce of two ranks sends the tensor once. The embedding and the output have one each.
  EXPECT_THAT(TimeOf("world-size=2 tensor-model-parallel-size=2").tensor_parallel,
              About(kBatch * (4 * kLayers + 2) * kSampleBytes / 1e6));
}

TEST(StepTimeTest, TheBubbleIsTheOtherStagesTimeOverTheChunks) {
  v1::RateSettings rates = PlainRates();
  rates.set_intra_node_bandwidth(1e12);
  const std::string pipeline = "world-size=4 pipeline-model-parallel-size=4 ";
  const double stage = 3 * 2 * kLayerFlops / 1e9;
  const StepTime plain = TimeOf(pipeline, rates);
  EXPECT_THAT(plain.compute, About(kBatch * (stage + 3 * kOutputFlops / 1e9)));
  EXPECT_THAT(plain.bubble, About(3 * stage));
  EXPECT_THAT(TimeOf(pipeline + "num-virtual-stages-per-pipeline-rank=2", rates).bubble,
              About(3 * stage / 2));
}

TEST(StepTimeTest, ATokenCrossesToItsExpertAndBackInBothPasses) {
  const std::string experts =
      "world-size=2 num-experts=4 moe-router-topk=1 moe-router-pre-softmax "
      "expert-model-parallel-size=2";
  // A rank has 8 samples, and half of their tokens choose the other rank.
  EXPECT_THAT(TimeOf(experts).expert_parallel, About(8 * kLayers * 4 * kSampleBytes / 2 / 1e6));
  v1::RateSettings uneven = PlainRates();
  uneven.set_expert_load_spread(0.5);
  EXPECT_GT(TimeOf(experts, uneven).compute, 1.1 * TimeOf(experts).compute);
}

TEST(StepTimeTest, OffloadedStateCrossesToTheGpuAndBack) {
  EXPECT_THAT(TimeOf("optimizer-cpu-offload", PlainRates(), true).optimizer,
              About(2 * 12 * kWeights / 1e6));
  EXPECT_LT(TimeOf("optimizer-cpu-offload").optimizer, 1e-6);
}

TEST(LinksTest, OnlyWhatLeavesANodeTakesTheSlowLink) {
  const v1::RateSettings rates = PlainRates();
  EXPECT_THAT(Links(rates, 8, 1).AllToAll(1e6), About(7));
  EXPECT_THAT(Links(rates, 16, 1).AllToAll(1e6), About(8 * 10));
  // A rank fetches one sixteenth from the other node, and seven eighths from its neighbours.
  EXPECT_THAT(Links(rates, 16, 1).AllGather(16e6), About(10 + 14));
  EXPECT_THAT(Links(rates, 2, 4).Send(1e6), About(1));
  EXPECT_THAT(Links(rates, 2, 8).Send(1e6), About(10));
  EXPECT_EQ(Links(rates, 1, 1).AllGather(1e6), 0);
}

TEST(BalanceStagesTest, TheLastStageGivesLayersAwayForItsOutput) {
  using testing::ElementsAre;
  const std::vector<double> layers(12, 1);
  EXPECT_THAT(BalanceStages(layers, 0, 3, 1), ElementsAre(4, 4, 4));
  EXPECT_THAT(BalanceStages(layers, 3, 3, 1), ElementsAre(5, 5, 2));
  EXPECT_THAT(BalanceStages(layers, 4, 2, 2), ElementsAre(8, 4));
  EXPECT_THAT(BalanceStages(layers, 100, 2, 1), ElementsAre(11, 1));
  EXPECT_THAT(BalanceStages(std::vector<double>(7, 1), 0.5, 2, 1), ElementsAre(4, 3));
}

}  // namespace
}  // namespace ballast::features::layouts
