#include "features/memory/estimate.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_replace.h"
#include "features/memory_advice.h"
#include "plan/read.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

// About 100 M parameters, and activations of about the same weight.
const std::string kMedium =
    " num-layers=8 hidden-size=1024 num-attention-heads=8 seq-length=2048 bf16 world-size=4 ";

v1::Plan PlanOf(const std::string& flags) {
  const Resolution resolution = Resolve(SmallJob(flags));
  EXPECT_TRUE(resolution.valid) << resolution.Errors();
  return resolution.plan;
}

Resolution Limited(const std::string& flags, int64_t limit) {
  return ResolveWithin(SmallJob(flags), {}, {limit});
}

TEST(EstimateTest, StateHasItsBytesPerParameter) {
  for (const auto& [flags, bytes] : std::initializer_list<std::pair<std::string, double>>{
           {"bf16=false", 16},
           {"", 18},
           {"reuse-fp32-param", 16},
           {"optimizer-selection=fused_ema_adamw", 22},
           {"exp-avg-dtype=bf16", 16},
           {"exp-avg-dtype=bf16 exp-avg-sq-dtype=fp8", 13 + 2.0 / 128},
           {"reuse-fp32-param quant-states=fp8 grad-reduce-in-bf16", 8 + 4.0 / 128},
           {"reuse-fp32-param use-distributed-optimizer", 6 + 10.0 / 4}}) {
    const v1::Plan plan = PlanOf(kMedium + flags);
    EXPECT_NEAR(static_cast<double>(plan.memory().state_bytes()) / plan.parameters(), bytes, 1e-3)
        << flags;
  }
}

TEST(EstimateTest, SaysWhatEachFeatureSaves) {
  const v1::Plan plan = PlanOf(kMedium +
                               "world-size=1 reuse-fp32-param grad-reduce-in-bf16 "
                               "recompute-activation-function "
                               "recompute-activation-function-num-layers=3");
  std::vector<std::pair<std::string, int64_t>> savings;
  for (const v1::Saving& saving : plan.memory().savings())
    savings.emplace_back(saving.feature(), saving.bytes());
  EXPECT_THAT(savings, ElementsAre(Pair("reuse-fp32-param", 2 * plan.parameters()),
                                   Pair("recompute-activation-function", 3 * 4096 * 4096 * 2),
                                   Pair("grad-reduce-in-bf16", 2 * plan.parameters())));
}

TEST(EstimateTest, OnlyExpertParallelismHasAWorseCase) {
  const auto gap = [](const std::string& flags) {
    const v1::MemoryEstimate memory = PlanOf(kMedium + "num-experts=8 " + flags).memory();
    return memory.worst_case_peak_bytes() - memory.peak_bytes();
  };
  EXPECT_EQ(gap(""), 0);
  EXPECT_GT(gap("expert-model-parallel-size=4"), gap("expert-model-parallel-size=2"));
}

TEST(EstimateTest, ACpuWithBf16InstructionsHoldsItsLogitsInTwoBytes) {
  v1::Facts facts;
  facts.set_multiplies_bf16(true);
  const auto saving = [&facts](const std::string& type) {
    const v1::Plan plan = PlanOf("vocab-size=131072 seq-length=256 " + type);
    return plan.memory().peak_bytes() - EstimateMemory(plan, facts, false).peak_bytes();
  };
  // The cross-entropy takes 256 tokens at a time, and the allocator wastes 5%.
  EXPECT_NEAR(saving("bf16"), 256 * 131072 * 2 * 1.05, 2);
  EXPECT_EQ(saving("bf16=false"), 0);
}

TEST(EstimateTest, PaddingAlignsEveryShard) {
  const v1::Plan plan = PlanOf(
      "bf16 world-size=3 use-distributed-optimizer overlap-grad-reduce "
      "ddp-bucket-size=999 param-and-grad-buffer-pad=1536");
  const layout::StateLayout layout = LayOutState(plan::ShapeOf(plan), plan::GridOf(plan, 1),
                                                 plan::JobConfigOf(plan).engine.layout);
  ASSERT_GT(layout.segments.size(), 10);
  for (const layout::Segment& segment : layout.segments)
    EXPECT_EQ(segment.shard.begin * 2 % 1536, 0);
}

TEST(EstimateTest, LayersAreChosenAsInMindSpeedsTable) {
  const auto choice = [](const std::string& flags) {
    const ModelConfig model = plan::ModelConfigOf(PlanOf("num-layers=8 " + flags));
    std::string text;
    for (const layout::Range group : model.recomputed_groups)
      text += "(" + std::string(group.size(), 'W') + ")";
    for (const int layer : model.layers_recomputing_activation) text += std::to_string(layer + 1);
    return text;
  };
  const std::string activation = " recompute-activation-function ";
  const std::string count = activation + "recompute-activation-function-num-layers=";
  const std::string block =
      "recompute-granularity=full recompute-method=block recompute-num-layers=";
  EXPECT_EQ(choice(count + "3"), "123");
  EXPECT_EQ(choice(block + "2" + activation), "(W)(W)345678");
  EXPECT_EQ(choice(block + "1" + count + "2"), "(W)23");
  EXPECT_EQ(choice(block + "6" + count + "5"), "(W)(W)(W)(W)(W)(W)78");
  EXPECT_EQ(choice(block + "3 recompute-method=uniform"), "(WWW)(WWW)(WW)");
}

TEST(MemoryAdviceTest, TheAdviceFitsAndNoneOfItIsSpare) {
  const int64_t peak = PlanOf(kMedium).memory().peak_bytes();
  EXPECT_TRUE(Limited(kMedium, peak).valid);
  int advised = 0;
  for (int64_t limit = peak - 1;; limit -= peak / 25) {
    const Resolution refused = Limited(kMedium, limit);
    ASSERT_FALSE(refused.valid);
    const std::string message = refused.Errors();
    const size_t start = message.find("if you add ");
    if (start == std::string::npos) {
      EXPECT_THAT(message, HasSubstr("Lossless flags lower that only to"));
      break;
    }
    // From "--a --b 1." to "a b=1".
    const std::string advice =
        absl::StrReplaceAll(message.substr(start + 10), {{" --", " "}, {" ", "="}, {".", ""}});
    EXPECT_TRUE(Limited(kMedium + advice, limit).valid) << advice;
    for (const char* flag :
         {"use-distributed-optimizer", "reuse-fp32-param", "recompute-activation-function"}) {
      if (advice.find(flag) == std::string::npos) continue;
      EXPECT_FALSE(Limited(kMedium + advice + " " + flag + "=false", limit).valid) << advice;
    }
    ++advised;
  }
  EXPECT_GT(advised, 10);
}

TEST(MemoryAdviceTest, SaysByHowMuchAndKeepsToTheJobsRules) {
  const int64_t peak = PlanOf(kMedium + "world-size=1").memory().peak_bytes();
  EXPECT_THAT(
      Limited(kMedium + "world-size=1", peak - (1 << 20)).Errors(),
      testing::AllOf(HasSubstr("1.00 MiB too little"), HasSubstr("add --reuse-fp32-param.")));
  EXPECT_THAT(Limited(kMedium + "world-size=1 optimization-level=0", peak - 1).Errors(),
              HasSubstr("add --recompute-granularity full --recompute-method block "
                        "--recompute-num-layers 1."));
}

TEST(MemoryAdviceTest, TrialsDoNotTakeADefaultForTheUsersChoice) {
  v1::Facts facts;
  for (const int tokens : {900'000, 30'000, 1000}) facts.add_split_tokens(tokens);
  // The test split is too short, which is only a warning while --split is not given.
  const v1::JobSpec spec = SmallJob(kMedium + "mock-data=false data-path=/d eval-interval=9");
  const int64_t peak = Resolve(spec, facts).plan.memory().peak_bytes();
  EXPECT_THAT(ResolveWithin(spec, facts, {peak - 1}).Errors(), HasSubstr("It fits"));
}

TEST(MemoryAdviceTest, TheWorstCaseOnlyWarns) {
  const std::string job = kMedium + "num-experts=8 expert-model-parallel-size=4";
  const Resolution resolution = Limited(job, PlanOf(job).memory().peak_bytes());
  EXPECT_TRUE(resolution.valid);
  EXPECT_EQ(resolution.diagnostics.at(0).severity(), v1::Diagnostic::WARNING);
}

}  // namespace
}  // namespace ballast::features
