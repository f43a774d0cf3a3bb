#include "features/rank_layouts.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "features/layouts/describe.h"
#include "features/layouts/state_floor.h"
#include "plan/read.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Property;

// State and activations weigh about the same, so that every way to save memory has its turn.
const std::string kPlanned =
    " num-layers=4 hidden-size=1024 num-attention-heads=8 seq-length=2048 global-batch-size=8 bf16 "
    "world-size=4 ";
const std::string kPlannedMoe = kPlanned + "num-experts=4 moe-ffn-hidden-size=2048 ";

Ranking RankAll(const std::string& flags, MemoryLimit limit = {INT64_MAX}) {
  LayoutRequest request{limit};
  request.search.set_top(10000);
  request.search.set_variants(10000);
  return RankLayouts(SmallJob(flags), {}, request);
}

std::string FlagText(const v1::RankedLayout& layout) { return absl::StrJoin(layout.flags(), " "); }

// Every job of four ranks with even stages, written out without the search's own lists.
std::vector<std::string> EveryLayout() {
  std::vector<std::string> jobs = {"reuse-fp32-param"};
  const auto vary = [&jobs](std::string_view flag, const std::vector<std::string>& values) {
    for (const std::string& job : std::exchange(jobs, {})) {
      for (const std::string& value : values) jobs.push_back(absl::StrCat(job, " ", flag, value));
    }
  };
  vary("sequence-parallel tensor-model-parallel-size=", {"1", "2", "4"});
  vary("pipeline-model-parallel-size=",
       {"1", "2", "2 num-virtual-stages-per-pipeline-rank=2", "4"});
  vary("expert-model-parallel-size=", {"1", "2", "4"});
  vary("micro-batch-size=", {"1", "2", "4", "8"});
  vary("", {"", "use-distributed-optimizer", "use-megatron-fsdp",
            "use-megatron-fsdp data-parallel-sharding-strategy=optim_grads"});
  const std::string full =
      "recompute-granularity=full recompute-method=block "
      "enable-recompute-layers-per-pp-rank recompute-num-layers=";
  vary("", {"", "recompute-activation-function", full + "1", full + "2", full + "3", full + "4"});
  return jobs;
}

TEST(RankLayoutsTest, FindsWhatTryingEveryLayoutFinds) {
  const v1::RateSettings rates = RankAll(kPlannedMoe).rates;
  std::vector<v1::RankedLayout> all;
  for (const std::string& flags : EveryLayout()) {
    const Resolution job = Resolve(SmallJob(absl::StrCat(kPlannedMoe, "device=cpu ", flags)));
    if (!job.valid) continue;
    all.push_back(layouts::DescribeLayout(job.plan, {}, rates, false));
    ASSERT_EQ(all.back().peak_bytes(), job.plan.memory().peak_bytes()) << flags;
  }
  ASSERT_GT(all.size(), 500);
  const int64_t least = std::ranges::min(all, {}, &v1::RankedLayout::peak_bytes).peak_bytes();
  std::set<std::string> winners;
  for (int64_t limit = least; limit < 4 * least; limit += limit / 12) {
    double fastest = 1e300;
    for (const v1::RankedLayout& layout : all) {
      if (layout.peak_bytes() <= limit) fastest = std::min(fastest, layout.step_seconds());
    }
    const Ranking ranking = RankLayouts(SmallJob(kPlannedMoe), {}, {{limit}});
    ASSERT_FALSE(ranking.layouts.empty()) << limit;
    EXPECT_TRUE(ranking.is_complete);
    EXPECT_LE(ranking.layouts.front().step_seconds(), fastest * (1 + 1e-9)) << limit;
    EXPECT_THAT(ranking.layouts, Each(Property(&v1::RankedLayout::peak_bytes, testing::Le(limit))));
    winners.insert(FlagText(ranking.layouts.front()));
  }
  EXPECT_GT(winners.size(), 3);
  EXPECT_THAT(RankAll(kPlannedMoe, {least / 2}).why_none_fits,
              HasSubstr("smallest peak found is " + FormatBytes(least)));
}

TEST(RankLayoutsTest, TheFloorIsNeverAboveTheEstimate) {
  int checked = 0;
  for (const char* kind :
       {"", "untie-embeddings-and-output-weights tokenizer-type=NullTokenizer vocab-size=50000",
        "tokenizer-type=NullTokenizer vocab-size=500000", "optimizer=muon", "quant-states=fp8",
        "lora-target-modules=all-linear", "optimizer-cpu-offload",
        "release-gradients clip-grad=0"}) {
    for (const std::string& flags : EveryLayout()) {
      if (flags.find("recompute") != std::string::npos) continue;
      const Resolution job =
          ResolveWithoutMemory(SmallJob(absl::StrCat(kPlannedMoe, kind, " ", flags)));
      if (!job.valid) continue;
      const JobConfig config = plan::JobConfigOf(job.plan);
      const layouts::ModelWeights weights(config.engine.model.shape);
      for (const bool on_gpu : {false, true}) {
        for (int stage = 0; const FixedMemory floor : StateFloor(config, weights, on_gpu)) {
          EXPECT_LE(floor.bytes, EstimateFixedMemory(config, {}, on_gpu, stage++).bytes)
              << kind << " " << flags;
          ++checked;
        }
      }
    }
  }
  EXPECT_GT(checked, 2000);
}

TEST(RankLayoutsTest, RecomputesNoMoreLayersThanItMust) {
  const std::string job = kPlanned +
                          "world-size=1 num-layers=8 reuse-fp32-param "
                          "micro-batch-size=1 recompute-activation-function ";
  const int64_t peak = Resolve(SmallJob(job + "recompute-granularity=full recompute-method=block "
                                              "recompute-num-layers=3"))
                           .plan.memory()
                           .peak_bytes();
  const auto recomputed = [&job](int64_t limit) {
    LayoutRequest request{{limit}};
    request.search.add_keep("micro-batch-size");
    return RankLayouts(SmallJob(job), {}, request).layouts.at(0).recomputed_layers();
  };
  EXPECT_EQ(recomputed(peak), 3);
  EXPECT_EQ(recomputed(peak - 1), 4);
  EXPECT_EQ(recomputed(2 * peak), 0);
}

TEST(RankLayoutsTest, SplitsLayersThatDoNotDivide) {
  // Three heads and one sample leave only the pipeline.
  const Ranking ranking = RankAll(
      "num-layers=7 hidden-size=48 num-attention-heads=3 micro-batch-size=1 global-batch-size=1 "
      "world-size=2");
  EXPECT_THAT(FlagText(ranking.layouts.at(0)), HasSubstr("--num-layer-list 4,3 "));
}

TEST(RankLayoutsTest, KeepsAMicroBatchThatDecidesTheResults) {
  const auto sizes = [](const std::string& flags) {
    std::set<int> found;
    for (const v1::RankedLayout& layout : RankAll(kPlannedMoe + flags).layouts)
      found.insert(layout.micro_batch_size());
    return found;
  };
  for (const char* flags :
       {"moe-aux-loss-coeff=0.01", "moe-expert-capacity-factor=1", "eod-mask-loss", "fix-router"}) {
    EXPECT_EQ(sizes(flags), std::set{2}) << flags;
  }
  EXPECT_EQ(sizes("moe-aux-loss-coeff=0.01 moe-router-load-balancing-type=seq_aux_loss"),
            (std::set{1, 2, 4, 8}));
}

TEST(RankLayoutsTest, SpellsOutDefaultsThatFollowTheLayout) {
  const Ranking ranking = RankAll(
      "world-size=4 tensor-model-parallel-size=2 sequence-parallel num-experts=8 "
      "expert-model-parallel-size=4 moe-router-load-balancing-type=group_limited_greedy "
      "moe-router-group-topk=2");
  ASSERT_FALSE(ranking.layouts.empty()) << ranking.job.Errors();
  for (const v1::RankedLayout& layout : ranking.layouts)
    EXPECT_THAT(FlagText(layout), HasSubstr("--global-batch-size 4 --moe-router-num-groups 4 "));
}

TEST(RankLayoutsTest, KeepsToTheJobsRules) {
  const auto flags_of = [](const std::string& flags) {
    std::vector<std::string> texts;
    for (const v1::RankedLayout& layout : RankAll(kPlannedMoe + flags).layouts)
      texts.push_back(FlagText(layout));
    EXPECT_FALSE(texts.empty()) << flags;
    return texts;
  };
  EXPECT_THAT(flags_of(""), Each(HasSubstr("--reuse-fp32-param")));
  EXPECT_THAT(flags_of(""), Contains(HasSubstr("optim_grads_params --reset-bucket-group-order")));
  EXPECT_THAT(flags_of("bf16=false"), Each(Not(HasSubstr("--reuse-fp32-param"))));
  EXPECT_THAT(flags_of("optimization-level=0"), Each(Not(HasSubstr("--reset-bucket"))));
  EXPECT_THAT(flags_of("enable-expert-placement"),
              Each(testing::AllOf(HasSubstr("--use-distributed-optimizer"),
                                  Not(HasSubstr("--expert-model-parallel-size 1")))));
  const Ranking released = RankAll(kPlanned + "release-gradients clip-grad=0");
  ASSERT_FALSE(released.layouts.empty());
  for (const v1::RankedLayout& layout : released.layouts)
    EXPECT_EQ(layout.micro_batch_size() * layout.data_parallel(), 8);
}

TEST(RankLayoutsTest, ReportsTheJobsFaultsAndNotThoseOfItsOwnLayout) {
  const std::string misfit = kPlanned + "tensor-model-parallel-size=3 ";
  EXPECT_FALSE(RankAll(misfit).layouts.empty());
  const std::string errors = RankAll(misfit + "lr=-1").job.Errors();
  EXPECT_THAT(errors, HasSubstr("--lr"));
  EXPECT_THAT(errors, Not(HasSubstr("parallel")));
  EXPECT_THAT(RankAll(misfit + "world-size=7").job.Errors(),
              testing::MatchesRegex("No layout of 7 ranks divides .* --global-batch-size\\."));
}

TEST(RankLayoutsTest, SaysWhenItHasNotTriedEverything) {
  // These sizes have a great many divisors.
  const Ranking ranking = RankLayouts(
      SmallJob("world-size=55440 global-batch-size=443520 num-layers=1008 num-attention-heads=720 "
               "hidden-size=1440 num-experts=120 moe-ffn-hidden-size=8"),
      {}, {.limit = {int64_t{100} << 30}, .is_advice = true});
  EXPECT_TRUE(ranking.job.valid) << ranking.job.Errors();
  EXPECT_FALSE(ranking.is_complete);
  EXPECT_EQ(ranking.layouts.size(), 1);
}

TEST(RankLayoutsTest, TheFirstIsTheAdviceOfAJobThatDoesNotFit) {
  const int64_t peak = Resolve(SmallJob(kPlannedMoe)).plan.memory().peak_bytes();
  for (const int64_t limit : {peak - 1, peak / 3}) {
    const std::string errors = ResolveWithin(SmallJob(kPlannedMoe), {}, {limit}).Errors();
    EXPECT_THAT(errors,
                HasSubstr(": " + FlagText(RankAll(kPlannedMoe, {limit}).layouts.at(0)) + "."));
  }
  EXPECT_THAT(ResolveWithin(SmallJob(kPlannedMoe), {}, {1000}).Errors(), Not(HasSubstr("layout")));
}

}  // namespace
}  // namespace ballast::features
