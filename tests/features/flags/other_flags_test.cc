#include <array>
#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"
#include "features/flags/other_flags.h"
#include "features/resolve.h"
#include "tests/features/diagnostics.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string kSaves = "save=out save-interval=5 ";
const std::string kEightExperts = "num-experts=8 ";
const std::string kType = kEightExperts + "moe-router-load-balancing-type=";
const std::string kRope = "position-embedding-type=rope ";
const std::string kLatent = kRope + "multi-latent-attention ";

Resolution ResolveSaving(const std::string& flags) { return Resolve(SmallJob(kSaves + flags)); }

struct GivenAndMeant {
  std::string given;
  std::string meant;
};

void ExpectSamePlans(std::initializer_list<GivenAndMeant> pairs) {
  for (const GivenAndMeant& pair : pairs) {
    const Resolution given = ResolveSaving(pair.given);
    EXPECT_EQ(given.Errors(), "") << pair.given;
    EXPECT_EQ(given.plan.DebugString(), ResolveSaving(pair.meant).plan.DebugString()) << pair.given;
  }
}

// `meant` is the flags of the one error.
void ExpectErrors(std::initializer_list<GivenAndMeant> pairs) {
  for (const GivenAndMeant& pair : pairs) {
    EXPECT_THAT(Named(ResolveSaving(pair.given), kError), ElementsAre(pair.meant)) << pair.given;
  }
}

TEST(OtherFlagsTest, TheTableHasEachFlagOnceAndNamesDeclaredOnesOnlyByValue) {
  size_t entries = 0;
  for (const FlagGroup& group : FlagGroups()) {
    for (const std::string_view text : {group.flags, group.settings}) {
      const std::vector<std::string_view> words =
          absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
      entries += words.size();
    }
  }
  EXPECT_EQ(OtherFlags().size(), entries);
  for (const auto& [name, answer] : OtherFlags()) {
    EXPECT_FALSE(FindFlag(v1::Args::descriptor(), name)) << name;
    EXPECT_FALSE(FindFlag(v1::JobSpec::descriptor(), name)) << name;
  }
}

TEST(OtherFlagsTest, NoFlagIsSilentAndOnlyAnAliasOrALayoutChangesThePlan) {
  const std::string plain = ResolveSaving("").plan.DebugString();
  for (const auto& [key, flag] : OtherFlags()) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(key, ':');
    const Resolution resolution = ResolveSaving(absl::StrCat(entry.first, "=", entry.second));
    std::vector<std::string> named;
    for (const v1::Diagnostic& diagnostic : resolution.diagnostics) {
      named.insert(named.end(), diagnostic.flags().begin(), diagnostic.flags().end());
    }
    EXPECT_THAT(named, Contains(entry.first));
    if (flag.group->answer == Answer::kRefuse) {
      EXPECT_EQ(resolution.valid, flag.is_setting) << key;
    }
    if (flag.is_setting || (flag.group->answer == Answer::kNote && entry.second.empty())) {
      EXPECT_EQ(resolution.plan.DebugString(), plain) << key;
    }
  }
}

TEST(OtherFlagsTest, ACapabilityIsRefusedOnceByName) {
  const Resolution resolution = ResolveSaving(
      "use-mup mup-width-mult=3 fp8-format=e4m3 fp8-recipe=mxfp8 "
      "position-embedding-type=alibi rotary-base=5");
  EXPECT_THAT(
      Named(resolution, kError),
      ElementsAre("fp8-format+fp8-recipe", "position-embedding-type", "use-mup+mup-width-mult"));
  EXPECT_THAT(resolution.Errors(),
              AllOf(HasSubstr("FP8"), HasSubstr("ALiBi"), HasSubstr("other scales")));
  EXPECT_THAT(ResolveSaving("dataloader-type=external").Errors(), HasSubstr("or make it single."));
  EXPECT_THAT(ResolveSaving("mtp-num-layer=1").Errors(),
              HasSubstr("Did you mean --mtp-num-layers?"));
  ExpectErrors(
      {{"attention-mask-type=general", "attention-mask-type+reset-attention-mask"},
       {"attention-mask-type=full", "attention-mask-type"},
       {"handler-name=BelleMultiTurnInstructionHandler", "handler-name"},
       {"calculate-per-token-loss eod-mask-loss", "calculate-per-token-loss+eod-mask-loss"},
       {"spec:local", "spec:local"}});
}

TEST(OtherFlagsTest, NotesAreFoldedByReason) {
  const Resolution resolution = ResolveSaving(
      "use-flash-attn use-fused-swiglu transformer-impl=local log-progress profile-with-cpu "
      "fp16=false loss-scale-window=500 qk-clip=false");
  EXPECT_TRUE(resolution.valid);
  EXPECT_THAT(Named(resolution, kNote),
              ElementsAre("transformer-impl+use-flash-attn+use-fused-swiglu",
                          "log-progress+profile-with-cpu", "fp16+qk-clip+loss-scale-window"));
}

TEST(OtherFlagsTest, ASpecIsKnownByItsModule) {
  const auto errors = [](const std::string& spec, const std::string& flags = "") {
    v1::JobSpec job = SmallJob(flags);
    (*job.mutable_extra_args())["spec"] =
        absl::StrReplaceAll(spec, {{"~", "mindspeed_llm.tasks.models.spec."}});
    return Resolve(job).Errors();
  };
  EXPECT_EQ(errors("~qwen3_spec layer_spec"), "");
  EXPECT_EQ(errors("~deepseek_spec layer_spec", kLatent), "");
  EXPECT_THAT(errors("~deepseek_spec layer_spec"), HasSubstr("Add --multi-latent-attention"));
  EXPECT_THAT(errors("~longcat_spec layer_spec"), HasSubstr("LongCat"));
  EXPECT_THAT(errors("~grok_spec layer_spec"), HasSubstr("--spec grok_spec"));
  EXPECT_THAT(errors("mine.qwen3_spec layer_spec"), HasSubstr("another model family"));
}

TEST(AliasesTest, AliasesGiveTheSamePlan) {
  ExpectSamePlans({
      {"bf16 o2-gradient o2-optimizer",
       "bf16 grad-reduce-in-bf16 exp-avg-dtype=bf16 exp-avg-sq-dtype=bf16"},
      {"o2-optimizer=no encoder-seq-length=32 recompute-num-layers=0", ""},
      {"input-embeds-norm", "scale-emb=8"},
      {"no-position-embedding", "position-embedding-type=none"},
      {kRope + "no-position-embedding partial-rotary-factor=0.0", kRope},
      {kRope + "use-glm-rope partial-rotary-factor=0.5 use-rope-scaling",
       kRope + "rotary-interleaved rotary-percent=0.5 rope-scaling-type=llama3"},
      {"position-embedding-type=yarn rotary-scaling-factor=4 yarn-beta-fast=16",
       kRope + "rope-scaling-type=yarn rope-scaling-factor=4 beta-fast=16"},
      {kLatent + "rotary-scaling-factor=40 mscale-all-dim=1 "
                 "rope-scaling-original-max-position-embeddings=16",
       kLatent + "rope-scaling-type=yarn rope-scaling-factor=40 rope-scaling-mscale-all-dim=1 "
                 "original-max-position-embeddings=16"},
      {kLatent + "rope-type=rope rotary-scaling-factor=40", kLatent},
      {kRope + "rotary-scaling-factor=40", kRope},
      {kEightExperts +
           "moe-intermediate-size=24 n-shared-experts=2 shared-expert-gate moe-layer-freq=-1",
       kEightExperts + "moe-ffn-hidden-size=24 moe-shared-expert-intermediate-size=48 "
                       "moe-shared-expert-gate"},
      {"global-batch-size=4 train-samples=400 lr-decay-samples=2e2 lr-warmup-samples=43",
       "global-batch-size=4 lr-decay-iters=50 lr-warmup-iters=10"},
      {"reset-attention-mask attention-mask-type=general", "reset-attention-mask"},
  });
  EXPECT_THAT(Named(ResolveSaving("lr-warmup-samples=3"), kWarning),
              ElementsAre("lr-warmup-samples"));
}

TEST(AliasesTest, APretrainedCheckpointStandsInForAnEmptyLoad) {
  const auto start = [](const std::string& flags, bool load_is_empty) {
    v1::Facts facts;
    facts.set_load_is_empty(load_is_empty);
    const v1::Args args =
        Resolve(SmallJob("pretrained-checkpoint=/first " + flags), facts).plan.args();
    return args.load() + (args.finetune() ? " finetune" : "");
  };
  EXPECT_EQ(start("", false), "/first finetune");
  EXPECT_EQ(start("load=/own", true), "/first finetune");
  EXPECT_EQ(start("load=/own", false), "/own");
}

TEST(OtherFlagsTest, ALaunchersFlagAndUnsharedStorageSayWhatToDo) {
  EXPECT_THAT(ResolveSaving("nproc-per-node=8").Errors(), HasSubstr("--world-size"));
  EXPECT_THAT(ResolveSaving("no-shared-storage").diagnostics.at(0).message(),
              AllOf(HasSubstr("--save"), HasSubstr("share")));
}

TEST(AliasesTest, AnAliasStandsInForARequiredFlag) {
  v1::JobSpec spec = SmallJob("encoder-seq-length=16 train-samples=60 world-size=3");
  spec.mutable_extra_args()->erase("seq-length");
  spec.mutable_extra_args()->erase("train-iters");
  const Resolution resolution = Resolve(spec);
  EXPECT_EQ(resolution.Errors(), "");
  EXPECT_EQ(resolution.plan.args().seq_length(), 16);
  EXPECT_EQ(resolution.plan.args().train_iters(), 10);
}

TEST(AliasesTest, AConflictOrAFaultIsNamed) {
  ExpectErrors({
      {"encoder-seq-length=16", "encoder-seq-length+seq-length"},
      {"train-samples=10", "train-samples+train-iters"},
      {"o2-optimizer exp-avg-dtype=fp8", "o2-optimizer+exp-avg-dtype"},
      {kEightExperts + "ffn-hidden-size=8 n-shared-experts=2 moe-shared-expert-intermediate-size=8",
       "n-shared-experts+moe-shared-expert-intermediate-size"},
      {kEightExperts + "n-shared-experts=1", "n-shared-experts+moe-ffn-hidden-size"},
      {kEightExperts + "moe-intermediate-size=wide", "moe-intermediate-size"},
      {"context-parallel-size=-2", "context-parallel-size"},
      {"seq-aux=maybe", "seq-aux"},
  });
}

TEST(AliasesTest, BalancingTypesWeighAsMindSpeedLlmDoes) {
  const std::string whole = " moe-router-pre-softmax ";
  const std::string scale = " moe-router-topk-scaling-factor=16 ";
  const std::string groups = " moe-router-num-groups=4 moe-router-group-topk=2 ";
  const std::string best = " moe-router-group-score-experts=1 ";
  const std::string spread = " world-size=4 expert-model-parallel-size=4 ";
  ExpectSamePlans({
      {kType + "softmax_topk" + scale + groups, kType + "none" + whole + scale},
      {kType + "softmax_topk norm-topk-prob" + whole + scale, kType + "none" + scale},
      {kType + "pai_megatron_aux_loss seq-aux norm-topk-prob" + groups + scale,
       kEightExperts + whole},
      {kType + "group_limited_greedy seq-aux" + groups + scale,
       kType + "seq_aux_loss" + whole + groups + scale + best},
      {kType + "group_limited_greedy norm-topk-prob moe-router-group-topk=2" + spread + scale,
       kEightExperts + groups + spread + best},
      {kEightExperts + "norm-topk-prob seq-aux" + whole + scale, kEightExperts},
      {kType + "none norm-topk-prob seq-aux" + scale, kType + "seq_aux_loss" + scale},
      {kType + "noaux_tc", kType + "none"},
  });
  EXPECT_THAT(Named(ResolveSaving(kEightExperts + "norm-topk-prob" + scale), kWarning),
              ElementsAre("moe-router-topk-scaling-factor+norm-topk-prob"));
  ExpectErrors(
      {{kEightExperts + "norm-topk-prob moe-expert-capacity-factor=1",
        "norm-topk-prob+moe-expert-capacity-factor"},
       {kType + "group_limited_greedy", "moe-router-load-balancing-type+moe-router-group-topk"},
       {kType + "sinkhorn", "moe-router-load-balancing-type"}});
}

// The job has 4 heads and micro-batches of 2.
TEST(LayoutsTest, ContextParallelRanksThatDoNotDivideBecomeDataParallelOrUnused) {
  const std::string context = "world-size=8 context-parallel-size=8 seq-length=33 ";
  const std::string six = "num-attention-heads=6 hidden-size=48 seq-length=3 ";
  const std::string two = "context-parallel-size=2 seq-length=33 ";
  ExpectSamePlans({
      {context + "global-batch-size=16", two + "world-size=8 global-batch-size=16"},
      {context + "global-batch-size=4", two + "world-size=4 global-batch-size=4"},
      {"world-size=6 context-parallel-size=6", "world-size=2 context-parallel-size=2"},
      {"world-size=2 context-parallel-size=8", "world-size=2 context-parallel-size=2"},
      {"context-parallel-size=4", ""},
      // Two tensor-parallel ranks leave three tokens to each.
      {six + "world-size=8 tensor-model-parallel-size=4 unaligned-linear context-parallel-size=2",
       six + "world-size=2 tensor-model-parallel-size=2 sequence-parallel"},
  });
  const Resolution resolution = ResolveSaving(context + "context-parallel-algo=megatron_cp_algo");
  EXPECT_THAT(Named(resolution, kWarning), ElementsAre("context-parallel-size+seq-length"));
  EXPECT_THAT(Named(resolution, kNote), ElementsAre("context-parallel-algo"));
  EXPECT_THAT(resolution.diagnostics.front().message(),
              HasSubstr("--world-size 2 --context-parallel-size 2"));
}

TEST(LayoutsTest, OtherLayoutsBecomeTheNearest) {
  const std::string split =
      kEightExperts + "world-size=4 tensor-model-parallel-size=2 sequence-parallel ";
  const std::string stages = "world-size=3 pipeline-model-parallel-size=3 ";
  const std::string odd = "world-size=2 num-attention-heads=5 kv-channels=8 global-batch-size=4 ";
  ExpectSamePlans({
      {"use-torch-fsdp2", "use-megatron-fsdp"},
      {split + "expert-model-parallel-size=2 moe-tp-extend-ep",
       split + "expert-model-parallel-size=4"},
      {stages + "account-for-loss-in-pipeline-split", stages + "num-layer-list=1,1,2"},
      {odd + "tensor-model-parallel-size=2 unaligned-linear", odd},
      {"swap-attention recompute-norm schedules-method=dualpipev tp-2d", ""},
  });
  EXPECT_THAT(
      Named(ResolveSaving("swap-attention swap-modules=mlp moe-zero-memory=level1"), kWarning),
      ElementsAre("swap-attention+swap-modules", "moe-zero-memory"));
}

TEST(OtherFlagsTest, AnyValuesGetAPlanOrAReason) {
  std::vector<std::string> flags = {"world-size",          "tensor-model-parallel-size",
                                    "micro-batch-size",    "pipeline-model-parallel-size",
                                    "num-attention-heads", "global-batch-size",
                                    "seq-length",          "ffn-hidden-size"};
  const size_t sizes = flags.size();
  for (const auto& [key, flag] : OtherFlags()) {
    if (flag.group->answer == Answer::kNote || flag.group->answer == Answer::kRefuse) continue;
    if (!flag.is_setting) flags.push_back(absl::StrReplaceAll(key, {{":", "="}}));
  }
  const std::array values = {"", "0", "-1", "1", "2", "3", "4", "9223372036854775807", "nan"};
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    std::string text = kEightExperts + "world-size=8";
    for (const size_t among : {sizes, flags.size(), flags.size()}) {
      absl::StrAppend(&text, " ", flags[random() % among]);
      absl::StrAppend(&text, "=", values[random() % values.size()]);
    }
    if (round % 2 == 0) text += " context-parallel-size=4";
    const Resolution resolution = ResolveSaving(text);
    ASSERT_EQ(resolution.valid, resolution.plan.memory().state_bytes() > 0) << text;
  }
}

}  // namespace
}  // namespace ballast::features
