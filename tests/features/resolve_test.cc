#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/flags.h"
#include "features/builtin/builtin.h"
#include "features/resolve.h"
#include "plan/read.h"
#include "tests/features/diagnostics.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAreArray;

const std::string kMoe = " num-experts=8 world-size=2 expert-model-parallel-size=2 ";
const std::string kPlaced = kMoe + "use-distributed-optimizer enable-expert-placement ";
const std::string kOverlap = " use-distributed-optimizer overlap-grad-reduce overlap-param-gather ";
const std::string kReuse = " bf16 reuse-fp32-param ";
const std::string kRecompute = " recompute-activation-function ";

struct DiagnosticCase {
  std::string flags;
  std::string expected;  // The diagnostics as `Named` gives them, separated by spaces.
};

void ExpectDiagnostics(v1::Diagnostic::Severity severity,
                       std::initializer_list<DiagnosticCase> cases) {
  for (const DiagnosticCase& c : cases) {
    const Resolution resolution = Resolve(SmallJob(c.flags));
    const std::vector<std::string> expected = absl::StrSplit(c.expected, ' ', absl::SkipEmpty());
    EXPECT_THAT(Named(resolution, severity), UnorderedElementsAreArray(expected)) << c.flags;
    EXPECT_EQ(resolution.valid, severity != kError || expected.empty()) << c.flags;
  }
}

TEST(ResolveTest, RoutersHaveTheirRules) {
  const std::string sigmoid = kMoe + "moe-router-score-function=sigmoid ";
  const auto groups = [](int count, int kept, int top_k) {
    return kMoe +
           absl::StrFormat("moe-router-num-groups=%d moe-router-group-topk=%d moe-router-topk=%d",
                           count, kept, top_k);
  };
  ExpectDiagnostics(
      kError, {{sigmoid + "moe-router-enable-expert-bias moe-router-topk=1", ""},
               {kMoe + "moe-router-enable-expert-bias",
                "moe-router-enable-expert-bias+moe-router-score-function"},
               {groups(4, 2, 4), ""},
               {groups(3, 2, 2), "moe-router-num-groups+num-experts"},
               {groups(2, 4, 4), "moe-router-group-topk+moe-router-num-groups"},
               {groups(4, 3, 2), "moe-router-group-topk+moe-router-topk"},
               {groups(4, 1, 3), "moe-router-group-topk+moe-router-topk"},
               {kMoe + "moe-router-group-topk=1", "moe-router-group-topk+moe-router-num-groups"},
               {kMoe + "moe-layer-freq=[0,1]", "moe-layer-freq+num-layers"},
               {kMoe + "moe-expert-capacity-factor=0", "moe-expert-capacity-factor"}});
  ExpectDiagnostics(
      kWarning,
      {{"moe-z-loss-coeff=0.1 moe-layer-freq=2",
        "moe-z-loss-coeff+num-experts moe-layer-freq+num-experts"},
       {sigmoid + "moe-router-pre-softmax", "moe-router-pre-softmax+moe-router-score-function"},
       {kMoe + "moe-router-num-groups=2", "moe-router-num-groups+moe-router-group-topk"},
       {kMoe + "moe-token-drop-policy=position",
        "moe-token-drop-policy+moe-expert-capacity-factor"},
       {kMoe + "moe-shared-expert-gate",
        "moe-shared-expert-gate+moe-shared-expert-intermediate-size"},
       {kMoe + "moe-router-load-balancing-type=seq_aux_loss",
        "moe-router-load-balancing-type+moe-aux-loss-coeff"}});
}

TEST(ResolveTest, SpareSlotsHaveTheirRules) {
  const std::string spare = "expert-placement-spare-slots";
  ExpectDiagnostics(kError, {{kPlaced + spare + "=4", ""},
                             {spare + "=0 optimization-level=0", ""},
                             {kPlaced + spare + "=5", spare + "+num-experts"},
                             {kMoe + spare + "=1", spare + "+enable-expert-placement"}});
  ExpectDiagnostics(kNote, {{kPlaced + spare + "=1", spare}, {kPlaced + spare + "=0", ""}});
}

TEST(ResolveTest, CheckpointsHaveTheirRules) {
  EXPECT_THAT(Resolve(SmallJob()).diagnostics.front().message(), HasSubstr("never saves"));
  for (const v1::Diagnostic& diagnostic : Resolve(SmallJob("skip-train")).diagnostics) {
    EXPECT_THAT(diagnostic.message(), testing::Not(HasSubstr("never saves")));
  }
  ExpectDiagnostics(kWarning, {{"save=out save-interval=10", ""},
                               {"save=out save-interval-minutes=0.5", ""},
                               {"save=out", "save+save-interval"},
                               {"save=out train-iters=1", ""},
                               {"save=out save-interval=100", "save+save-interval"},
                               {"async-save finetune", "async-save+save finetune+load"}});
  ExpectDiagnostics(kNote,
                    {{"exit-signal-handler no-load-rng", "exit-signal-handler no-load-rng"}});
  ExpectDiagnostics(kError,
                    {{"load=in override-opt_param-scheduler use-checkpoint-opt_param-scheduler",
                      "override-opt-param-scheduler+use-checkpoint-opt-param-scheduler"}});
}

TEST(ResolveTest, ACheckpointDiffersOnlyInWhatHasAnEffect) {
  const auto errors = [](const std::string& saved, const std::string& flags) {
    v1::Facts facts;
    *facts.mutable_checkpoint()->mutable_args() = Resolve(SmallJob(saved)).plan.args();
    facts.mutable_checkpoint()->add_optimizer_files();
    return absl::StrJoin(Named(Resolve(SmallJob("load=in " + flags), facts), kError), " ");
  };
  EXPECT_EQ(errors("", "bf16 group-query-attention num-query-groups=4 hidden-dropout=0"), "");
  EXPECT_EQ(errors("", "global-batch-size=4 train-iters=50"), "");
  EXPECT_EQ(errors("", "global-batch-size=4"), "lr-decay-iters+load");
  EXPECT_EQ(errors("lr-decay-style=constant", "lr-decay-style=constant train-iters=900"), "");
  EXPECT_EQ(errors("lr-warmup-iters=10", "lr-warmup-fraction=0.1"), "");
  EXPECT_EQ(errors("num-experts=4 moe-layer-freq=2", "num-experts=4 moe-layer-freq=[1,0]*2"), "");
  EXPECT_EQ(errors("num-experts=4", ""), "num-experts+load");
  EXPECT_EQ(errors("no-bias-gelu-fusion", ""), "");
  EXPECT_EQ(errors("no-bias-gelu-fusion", "openai-gelu"), "openai-gelu+load");
  EXPECT_EQ(errors("no-bias-gelu-fusion", "openai-gelu finetune lr=1"), "");
  EXPECT_EQ(errors("", "qk-layernorm finetune"), "qk-layernorm+load");
}

TEST(ResolveTest, AFlagsRoleSaysHowAResumeComparesIt) {
  v1::Facts facts;
  *facts.mutable_checkpoint()->mutable_args() = Resolve(SmallJob()).plan.args();
  facts.mutable_checkpoint()->add_optimizer_files();
  const auto named = [&facts](const std::string& flags, v1::Diagnostic::Severity severity) {
    return absl::StrJoin(Named(Resolve(SmallJob("load=in " + flags), facts), severity), " ");
  };
  EXPECT_EQ(named("normalization=RMSNorm finetune", kError), "normalization+load");
  EXPECT_EQ(named("norm-epsilon=0.1", kError), "norm-epsilon+load");
  EXPECT_EQ(named("norm-epsilon=0.1 finetune", kNote), "norm-epsilon+load");
  EXPECT_EQ(named("tokenizer-type=NullTokenizer vocab-size=300", kError),
            "tokenizer-type+load vocab-size+load");
  EXPECT_EQ(named("lr=1", kError), "lr+load");
  EXPECT_EQ(named("seed=1", kWarning), "seed+load");
  EXPECT_EQ(named("weight-decay=0 attention-dropout=0 eod-id=1", kWarning),
            "eod-id+load attention-dropout+load weight-decay+load");
  for (const auto severity : {kError, kWarning, kNote}) {
    EXPECT_EQ(named("global-batch-size=2 log-interval=1", severity), "");
  }
}

TEST(ResolveTest, ReuseHasItsRules) {
  ExpectDiagnostics(kError, {{kReuse, ""},
                             {kReuse + kOverlap, ""},
                             {kReuse + "use-legacy-models", ""},
                             {"reuse-fp32-param", "reuse-fp32-param+bf16"},
                             {"reuse-fp32-param bf16=false", "reuse-fp32-param+bf16"},
                             {kReuse + "enable-zero3", "reuse-fp32-param+enable-zero3"},
                             {kReuse + "swap-optimizer", "reuse-fp32-param+swap-optimizer"},
                             {kReuse + kOverlap + "use-legacy-models",
                              "reuse-fp32-param+use-legacy-models+overlap-param-gather"},
                             {kReuse + "optimizer-selection=fused_ema_adamw",
                              "reuse-fp32-param+optimizer-selection"}});
}

TEST(ResolveTest, BucketOrderHasItsRules) {
  ExpectDiagnostics(kError, {{kOverlap + "reset-bucket-group-order", ""},
                             {kOverlap + "reset-bucket-group-order overlap-param-gather=false",
                              "reset-bucket-group-order+overlap-param-gather"},
                             {"reset-bucket-group-order overlap-param-gather",
                              "overlap-param-gather+use-distributed-optimizer "
                              "overlap-param-gather+overlap-grad-reduce"}});
}

TEST(ResolveTest, ActivationRecomputeHasItsRules) {
  const std::string count = "recompute-activation-function-num-layers";
  ExpectDiagnostics(
      kError,
      {{kRecompute + count + "=0", ""},
       {kRecompute + count + "=4", ""},
       {count + "=5", count + "+num-layers"},
       {count + "=-1", count},
       {count + "=1.5", count},
       {kRecompute + "recompute-method=uniform", "recompute-activation-function+recompute-method"},
       {kRecompute + "recompute-granularity=selective",
        "recompute-activation-function+recompute-granularity"},
       {kRecompute + "compress-dense", "recompute-activation-function+compress-dense"},
       {kRecompute + "adaptive-recompute-device-swap",
        "recompute-activation-function+adaptive-recompute-device-swap"}});
  ExpectDiagnostics(kWarning, {{count + "=2", count + "+recompute-activation-function"}});
}

TEST(ResolveTest, TheOtherMemoryFlagsHaveTheirRules) {
  const std::string full = "recompute-granularity=full ";
  ExpectDiagnostics(
      kError,
      {{full, "recompute-granularity+recompute-method recompute-granularity+recompute-num-layers"},
       {full + "recompute-method=block recompute-num-layers=5", "recompute-num-layers+num-layers"},
       {kReuse + "quant-states=fp8 grad-reduce-in-bf16 exp-avg-dtype=fp32", ""},
       {"quant-states=hif8", "quant-states"},
       {"quant-states=mxfp8", "quant-states"},
       {"quant-states=fp8 exp-avg-sq-dtype=bf16", "quant-states+exp-avg-sq-dtype"},
       {"quant-states=fp8 optimization-level=1", "quant-states+optimization-level"},
       {"grad-reduce-in-bf16", "grad-reduce-in-bf16+bf16"},
       {"ema-decay=1.5 param-and-grad-buffer-pad=-1", "ema-decay param-and-grad-buffer-pad"}});
  ExpectDiagnostics(kWarning,
                    {{"ema-decay=0.9", "ema-decay+optimizer-selection"},
                     {"recompute-num-layers=1", "recompute-num-layers+recompute-granularity"},
                     {"param-and-grad-buffer-pad=0", ""}});
  ExpectDiagnostics(kNote, {{"exp-avg-dtype=bf16", "exp-avg-dtype"},
                            {"recompute-granularity=selective", "recompute-granularity"}});
}

TEST(ResolveTest, PlacementHasItsRules) {
  const std::string name = "enable-expert-placement";
  const std::string fine = "enable-fine-grained-expert-placement";
  ExpectDiagnostics(
      kError, {{kPlaced + fine, ""},
               {kMoe + "print-expert-load", ""},
               {kMoe + name, name + "+use-distributed-optimizer"},
               {kPlaced + "expert-model-parallel-size=1", name + "+expert-model-parallel-size"},
               {kPlaced + "expert-placement-freq=1", name + "+expert-placement-freq"},
               {kPlaced + "expert-placement-freq=0", name + "+expert-placement-freq"},
               {kPlaced + "moe-extended-tp", name + "+moe-extended-tp"},
               {kMoe + fine, fine + "+" + name},
               {kPlaced + fine + " fine-grained-expert-placement-thre=0",
                fine + "+fine-grained-expert-placement-thre"},
               {"use-distributed-optimizer " + name,
                name + "+num-experts " + name + "+expert-model-parallel-size"}});
}

TEST(ResolveTest, ASwitchAboveTheLevelIsAnError) {
  ExpectDiagnostics(kError, {{"optimization-level=0", ""},
                             {kReuse + kRecompute + "optimization-level=1",
                              "reuse-fp32-param+optimization-level "
                              "recompute-activation-function+optimization-level"}});
}

TEST(ResolveTest, MegatronsRulesOnSizesAndBatchesHold) {
  ExpectDiagnostics(
      kError,
      {{"num-attention-heads=3", "hidden-size+num-attention-heads"},
       {"num-attention-heads=3 kv-channels=8", ""},
       {"group-query-attention num-query-groups=3", "num-attention-heads+num-query-groups"},
       {"kv-channels=7 position-embedding-type=rope", "kv-channels+position-embedding-type"},
       {"max-position-embeddings=31", "seq-length+max-position-embeddings"},
       {"world-size=2 global-batch-size=6", "global-batch-size+micro-batch-size+world-size"},
       {kMoe + "world-size=3", "world-size+expert-model-parallel-size"},
       {kMoe + "num-experts=7", "num-experts+expert-model-parallel-size"},
       {"world-size=2 expert-model-parallel-size=2", "expert-model-parallel-size+num-experts"},
       {kMoe + "moe-router-topk=9", "moe-router-topk+num-experts"},
       {kMoe + "moe-router-topk=1", "moe-router-topk+moe-router-pre-softmax"},
       {"min-lr=1", "min-lr+lr"},
       {"lr-warmup-iters=100", "lr-warmup-iters+train-iters"},
       {"lr-warmup-iters=1 lr-warmup-fraction=0.1", "lr-warmup-fraction+lr-warmup-iters"},
       {"lr-decay-style=WSD", "lr-decay-style+lr-wsd-decay-iters"},
       {"tokenizer-type=NullTokenizer", "tokenizer-type+vocab-size"},
       {"padded-vocab-size=256", "padded-vocab-size+tokenizer-type"},
       {"padded-vocab-size=320", ""},
       {"mock-data=false", "data-path+mock-data"},
       {"data-path=a", "mock-data+data-path"},
       {"split=0,1", "split"},
       {"lr=nan hidden-dropout=1 normalization=rms", "lr hidden-dropout normalization"}});
}

TEST(ResolveTest, AFlagThatDoesNothingIsNeverSilent) {
  ExpectDiagnostics(kWarning, {{"", ""},
                               {"num-query-groups=2", "num-query-groups+group-query-attention"},
                               {"moe-aux-loss-coeff=0.1", "moe-aux-loss-coeff+num-experts"},
                               {"ddp-bucket-size=9", "ddp-bucket-size+overlap-grad-reduce"},
                               {"eval-iters=5", "eval-iters+eval-interval"},
                               {"eval-interval=5 split=1", "eval-interval+split"},
                               {kPlaced + "train-iters=50", "expert-placement-freq+train-iters"}});
  ExpectDiagnostics(kNote, {{"use-legacy-models", "use-legacy-models"},
                            {"use-flash-attn", "use-flash-attn"},
                            {"fp16=false", "fp16"}});
  ExpectDiagnostics(kError, {{"fp16 qk-clip", "fp16 qk-clip"}});
}

TEST(ResolveTest, OneMistakeGivesOneErrorWithItsFix) {
  const Resolution resolution = Resolve(SmallJob(
      "hiden-size=8 num-attention-heads=x world-size=2 global-batch-size=6 reuse-fp32-param"));
  EXPECT_EQ(Named(resolution, kError).size(), 4);
  EXPECT_THAT(resolution.Errors(),
              AllOf(HasSubstr("Did you mean --hidden-size?"), HasSubstr("Give it a whole number."),
                    HasSubstr("Make it 4 or 8."), HasSubstr("Add --bf16")));
  EXPECT_EQ(resolution.plan.world_size(), 2);
  EXPECT_EQ(resolution.plan.args().global_batch_size(), 6);
  EXPECT_THAT(resolution.plan.patches(), IsEmpty());
}

TEST(ResolveTest, ThePlanShowsDefaultsAndDerivedValues) {
  const v1::Args args = Resolve(SmallJob(kMoe + "hidden-size=128 swiglu")).plan.args();
  EXPECT_TRUE(args.has_clip_grad());
  EXPECT_EQ(args.clip_grad(), 1);
  EXPECT_EQ(args.ffn_hidden_size(), 320);
  EXPECT_EQ(args.moe_ffn_hidden_size(), 320);
  EXPECT_EQ(args.kv_channels(), 32);
  EXPECT_EQ(args.global_batch_size(), 4);
  EXPECT_EQ(args.padded_vocab_size(), 384);
}

TEST(ResolveTest, CountsPublishedModelsExactly) {
  const auto count = [](const std::string& flags) {
    return Resolve(SmallJob(flags)).plan.parameters();
  };
  EXPECT_EQ(
      count("num-layers=12 hidden-size=768 num-attention-heads=12 max-position-embeddings=1024 "
            "vocab-size=50257 make-vocab-size-divisible-by=1"),
      124'439'808);  // GPT-2
  const std::string modern =
      " swiglu normalization=RMSNorm position-embedding-type=rope disable-bias-linear "
      "untie-embeddings-and-output-weights group-query-attention num-attention-heads=32 ";
  EXPECT_EQ(count(modern + "num-layers=32 hidden-size=4096 ffn-hidden-size=14336 num-experts=8 "
                           "num-query-groups=8 vocab-size=32000"),
            46'702'792'704);  // Mixtral 8x7B
  EXPECT_EQ(count(modern + "num-layers=48 hidden-size=2048 moe-ffn-hidden-size=768 num-experts=128 "
                           "num-query-groups=4 kv-channels=128 qk-layernorm vocab-size=151936"),
            30'532'122'624);  // Qwen3-30B-A3B
}

TEST(ResolveTest, EachFeaturePatchesItsOwnPoint) {
  const v1::Plan plan = Resolve(SmallJob(kPlaced + kOverlap + kReuse + kRecompute +
                                         "reset-bucket-group-order print-expert-load "
                                         "recompute-activation-function-num-layers=3"))
                            .plan;
  std::vector<std::string> patches;
  for (const v1::Patch& patch : plan.patches())
    patches.push_back(patch.feature() + ":" + patch.target());
  EXPECT_THAT(
      patches,
      ElementsAre("model:tokenizer", "model:embedding", "model:layer_spec", "model:router",
                  "reuse-fp32-param:master_weights", "reset-bucket-group-order:gather_order",
                  "recompute-activation-function:mlp_activation",
                  "enable-expert-placement:expert_placement", "print-expert-load:load_report"));
  EXPECT_THAT(plan::ModelConfigOf(plan).layers_recomputing_activation, ElementsAre(0, 1, 2));
}

TEST(ResolveTest, TwoFeaturesCannotReplaceOnePoint) {
  std::vector<Feature> features = Registry();
  features.push_back(ReuseFp32ParamFeature());
  features.back().name = "swiglu";
  EXPECT_THAT(Named(Resolve(SmallJob(kReuse + "swiglu"), {}, features), kError),
              ElementsAre("reuse-fp32-param+swiglu"));
}

TEST(ResolveTest, AShortSplitIsNamedWithWhatItHasAndNeeds) {
  v1::Facts facts;
  for (const int tokens : {33, 0, 0}) facts.add_split_tokens(tokens);
  const std::string data = "mock-data=false data-path=/d ";
  EXPECT_TRUE(Resolve(SmallJob(data), facts).valid);
  EXPECT_THAT(Resolve(SmallJob(data + "seq-length=33"), facts).Errors(),
              HasSubstr("The training split of '/d' has 33 tokens, and one sample needs 34."));
  EXPECT_THAT(
      Resolve(SmallJob(data + "eval-interval=5 split=9998,1,1"), facts).Errors(),
      AllOf(HasSubstr("The validation split of '/d' has 0 tokens"), HasSubstr("test split")));
}

TEST(ResolveTest, AnyValuesGetAPlanOrAReason) {
  const std::vector<Flag> flags = FlagsOf(v1::Args::descriptor());
  const std::array values = {"",
                             "0",
                             "-1",
                             "1",
                             "2",
                             "3",
                             "0.5",
                             "1024",
                             "131072",
                             "2147483647",
                             "9223372036854775807",
                             "1e308",
                             "nan",
                             "x"};
  std::mt19937 random(2);
  int valid = 0;
  for (int round = 0; round < 3000; ++round) {
    v1::JobSpec spec = SmallJob(round % 2 == 0 ? kPlaced : "");
    for (int i = 0; i < 2; ++i) {
      (*spec.mutable_extra_args())[flags[random() % flags.size()].name()] =
          values[random() % values.size()];
    }
    const Resolution resolution = Resolve(spec);
    ASSERT_EQ(resolution.valid, resolution.Errors().empty()) << spec.DebugString();
    // Without its tokenizer's files, a valid job has no vocabulary yet.
    const bool sized = resolution.valid && resolution.plan.args().has_padded_vocab_size();
    ASSERT_EQ(sized, resolution.plan.memory().state_bytes() > 0) << spec.DebugString();
    valid += resolution.valid ? 1 : 0;
  }
  EXPECT_GT(valid, 100);
}

}  // namespace
}  // namespace ballast::features
