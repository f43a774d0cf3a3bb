#include <gmock/gmock.h>

#include "absl/strings/str_replace.h"
#include "features/resolve.h"
#include "plan/read.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using ::testing::Not;

// The flags' long names make the cases hard to read.
std::string ExpandAbbreviations(std::string_view text) {
  return absl::StrReplaceAll(text, {{"TP", "tensor-model-parallel-size"},
                                    {"PP", "pipeline-model-parallel-size"},
                                    {"EP", "expert-model-parallel-size"},
                                    {"SIZE", "num-layers-per-virtual-pipeline-stage"},
                                    {"CHUNKS", "num-virtual-stages-per-pipeline-rank"},
                                    {"FIRST", "decoder-first-pipeline-num-layers"},
                                    {"LAST", "decoder-last-pipeline-num-layers"}});
}

Resolution Resolved(std::string_view flags) {
  return Resolve(SmallJob(ExpandAbbreviations(flags)));
}

TEST(ModelParallelTest, ALayoutThatDoesNotDivideIsRefusedWithTheNearestThatDo) {
  const struct {
    const char* flags;
    const char* cause;
    const char* nearest;
  } cases[] = {
      {"world-size=12 TP=3", "--num-attention-heads 4 is not a multiple of --TP 3. Make it 3 or 6.",
       "fits: --TP 4, or --TP 2."},
      {"world-size=4 TP=4 group-query-attention num-query-groups=2", "--num-query-groups 2 is not",
       "fits: --TP 2, or "},
      {"world-size=12 PP=3", "--num-layers 4 is not a multiple of --PP 3.",
       "fits: --PP 4, or --PP 2."},
      {"world-size=6 EP=3 num-experts=8", "--num-experts 8 is not", "fits: --EP 2, or "},
      {"world-size=4 PP=2 EP=4 num-experts=8",
       "--world-size 4 is not a multiple of --EP 4 times --PP 2", "fits: --PP 1, or --EP 2."},
      {"world-size=6 TP=4", "Set --world-size 8.", "fits: --TP 2, or "},
      {"world-size=4 num-experts=8 global-batch-size=4", "Make it 8.",
       "fits: --TP 2 --sequence-parallel, or --PP 2."},
      {"world-size=2 PP=2 SIZE=1 global-batch-size=6",
       "times 2 interleaved stages. Make it 4 or 8.", "fits: --TP 2 --PP 1."},
      {"world-size=2 PP=2 SIZE=3", "A stage of 2 layers does not divide by --SIZE 3",
       "fits: --PP 1"},
      {"world-size=2 TP=2 sequence-parallel micro-batch-size=1 seq-length=7",
       "--seq-length 7 is not", "fits: --TP 1"},
      {"world-size=3 PP=3 FIRST=1", "leave 3 of --num-layers 4, which 2 other stages",
       "fits: --PP 1"},
      {"world-size=2 PP=2 num-layer-list=1,2", "is not 2 numbers above 0 that add up to", "--PP 1"},
  };
  for (const auto& c : cases) {
    const std::string errors = Resolved(c.flags).Errors();
    EXPECT_THAT(errors, HasSubstr(ExpandAbbreviations(c.cause))) << c.flags;
    EXPECT_THAT(errors, HasSubstr(ExpandAbbreviations(c.nearest))) << c.flags;
  }
}

TEST(ModelParallelTest, ExpertsNeedSequenceParallelismAndStayWhole) {
  const std::string job = "world-size=2 TP=2 num-experts=4 ";
  EXPECT_THAT(Resolved(job).Errors(), HasSubstr("requires --sequence-parallel"));
  const Resolution split = Resolved(job + "sequence-parallel EP=2 expert-tensor-parallel-size=2");
  EXPECT_TRUE(split.valid);
  EXPECT_EQ(split.diagnostics.front().severity(), v1::Diagnostic::WARNING);
  EXPECT_THAT(split.diagnostics.front().message(), HasSubstr("experts stay whole"));
  EXPECT_EQ(split.plan.parameters(), Resolved("num-experts=4").plan.parameters());
}

TEST(ModelParallelTest, StagesMayBeUnevenAndInterleaved) {
  const auto chunks = [](const std::string& flags) {
    const Resolution job = Resolved("num-layers=12 world-size=3 PP=3 global-batch-size=6 " + flags);
    EXPECT_EQ(job.Errors(), "");
    return plan::JobConfigOf(job.plan).engine.layout.chunk_layers;
  };
  EXPECT_THAT(chunks(""), ElementsAre(4, 4, 4));
  EXPECT_THAT(chunks("SIZE=2"), ElementsAre(2, 2, 2, 2, 2, 2));
  EXPECT_THAT(chunks("FIRST=2"), ElementsAre(2, 5, 5));
  EXPECT_THAT(chunks("FIRST=2 LAST=4 CHUNKS=2"), ElementsAre(1, 3, 2, 1, 3, 2));
  EXPECT_THAT(chunks("num-layer-list=3,8,1"), ElementsAre(3, 8, 1));
}

TEST(ModelParallelTest, TooFewMicroBatchesGetAWarningWithTheBubble) {
  const auto first = [](const char* flags) {
    return Resolved(flags).diagnostics.front().message();
  };
  EXPECT_THAT(first("world-size=4 PP=4"), HasSubstr("idle for 75%"));
  EXPECT_THAT(first("world-size=4 PP=4 global-batch-size=8"), Not(HasSubstr("idle")));
}

// MindSpeed's own worked cases.
TEST(ModelParallelTest, RecomputeCountsWithinAStageOrChunk) {
  const std::string whole =
      "recompute-granularity=full recompute-method=block recompute-num-layers=1 ";
  const std::string count = "recompute-activation-function-num-layers=";
  const struct {
    std::string flags;
    std::vector<int> whole;
    std::vector<int> activation;
  } cases[] = {
      {count + "3", {}, {1, 2, 3, 5, 6, 7}},
      {whole + count + "2", {1, 5}, {2, 3, 6, 7}},
      {whole + count + "1 SIZE=2", {1, 3, 5, 7}, {2, 4, 6, 8}},
      {whole + count + "1 SIZE=2 enable-recompute-layers-per-pp-rank", {1, 3}, {5, 7}},
  };
  for (const auto& c : cases) {
    const v1::Plan plan = Resolved(
                              "num-layers=8 world-size=2 PP=2 global-batch-size=4 "
                              "recompute-activation-function " +
                              c.flags)
                              .plan;
    // The cases count layers from 1, as MindSpeed does.
    const ModelConfig model = plan::ModelConfigOf(plan);
    std::vector<int> full;
    for (const layout::Range group : model.recomputed_groups) {
      for (int64_t layer = group.begin; layer < group.end; ++layer)
        full.push_back(static_cast<int>(layer) + 1);
    }
    std::vector<int> activation;
    activation.reserve(model.layers_recomputing_activation.size());
    activation.reserve(model.layers_recomputing_activation.size());
    for (const int layer : model.layers_recomputing_activation) activation.push_back(layer + 1);
    EXPECT_THAT(full, ElementsAreArray(c.whole));
    EXPECT_THAT(activation, ElementsAreArray(c.activation));
  }
}

TEST(ModelParallelTest, NoRecomputedGroupSpansTwoStages) {
  using layout::Range;
  const v1::Plan plan = Resolved(
                            "num-layers=6 world-size=2 PP=2 recompute-granularity=full "
                            "recompute-method=uniform recompute-num-layers=2")
                            .plan;
  EXPECT_THAT(plan::ModelConfigOf(plan).recomputed_groups,
              ElementsAre(Range{0, 2}, Range{2, 3}, Range{3, 5}, Range{5, 6}));
}

}  // namespace
}  // namespace ballast::features
