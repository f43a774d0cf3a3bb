#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "features/resolve.h"
#include "tests/features/diagnostics.h"
#include "tests/support/job_text.h"

namespace ballast::features {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

const std::string kRotary = "position-embedding-type=rope ";
const std::string kLatentAttention = kRotary + "multi-latent-attention ";
const std::string kMindSpeedYarn = kRotary +
                                   "rope-scaling-type=yarn max-position-embeddings=131072 "
                                   "rope-scaling-original-max-position-embeddings=32768 ";
const std::string kFirstRelease = "semantics-version=1 ";

v1::Args ArgsOf(const std::string& flags) {
  const Resolution resolution = Resolve(SmallJob(flags));
  EXPECT_EQ(resolution.Errors(), "") << flags;
  return resolution.plan.args();
}

TEST(UpstreamDifferencesTest, EachDifferenceWarnsInThatVeryCase) {
  const std::string split = "world-size=2 tensor-model-parallel-size=2 ";
  const std::string capacity =
      split + "padded-vocab-size=512 num-experts=4 moe-expert-capacity-factor=1 ";
  const struct {
    std::string differs;
    std::string agrees;
    std::string warning;
  } cases[] = {
      {"openai-gelu disable-bias-linear", "openai-gelu", "openai-gelu"},
      {kRotary + "reset-position-ids", kRotary + "reset-position-ids reset-attention-mask",
       "reset-position-ids+reset-attention-mask"},
      {kRotary + "use-rope-scaling rope-scaling-factor=32",
       kRotary + "use-rope-scaling rope-scaling-factor=8", "rope-scaling-factor+use-rope-scaling"},
      {kLatentAttention + "rotary-scaling-factor=40",
       kLatentAttention + "rotary-scaling-factor=40 mscale-all-dim=1 max-position-embeddings=4096",
       "rotary-scaling-factor+mscale-all-dim"},
      {kMindSpeedYarn + "rope-scaling-factor=8", kMindSpeedYarn + "rope-scaling-factor=4",
       "rope-scaling-factor+rope-scaling-original-max-position-embeddings"},
      {"tokenizer-type=NullTokenizer vocab-size=256",
       "tokenizer-type=NullTokenizer vocab-size=256 eod-id=255", "tokenizer-type+vocab-size"},
      {"tokenizer-type=SentencePieceTokenizer tokenizer-model=m",
       "tokenizer-type=Llama2Tokenizer tokenizer-model=m", "tokenizer-type"},
      {"noop-layers=1", "", "noop-layers+init-method-std"},
      {capacity + "sequence-parallel", "num-experts=4 moe-expert-capacity-factor=1",
       "moe-expert-capacity-factor+sequence-parallel"},
      {split, split + "make-vocab-size-divisible-by=256",
       "padded-vocab-size+tensor-model-parallel-size"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(Named(Resolve(SmallJob(c.differs)), kWarning), ElementsAre(c.warning)) << c.differs;
    EXPECT_THAT(Named(Resolve(SmallJob(c.agrees)), kWarning), IsEmpty()) << c.agrees;
  }
}

TEST(UpstreamDifferencesTest, GeluHasTheTanhFormWhereMegatronFusesItWithABias) {
  EXPECT_TRUE(ArgsOf("").openai_gelu());
  EXPECT_FALSE(ArgsOf("no-bias-gelu-fusion").openai_gelu());
  EXPECT_FALSE(ArgsOf("disable-bias-linear").openai_gelu());
  EXPECT_FALSE(ArgsOf(kFirstRelease).openai_gelu());
}

TEST(UpstreamDifferencesTest, MindSpeedsYarnFactorIsTheRatioOfItsLengths) {
  EXPECT_EQ(ArgsOf(kMindSpeedYarn).rope_scaling_factor(), 4);
  EXPECT_EQ(ArgsOf(kFirstRelease + kMindSpeedYarn).rope_scaling_factor(), 8);
}

TEST(UpstreamDifferencesTest, LatentAttentionScalesItsSoftmaxUnderPlainRope) {
  const std::string flags =
      kLatentAttention + "rope-type=rope rotary-scaling-factor=40 mscale-all-dim=1";
  // (1 + 0.1 ln 40)^2
  EXPECT_NEAR(ArgsOf(flags).softmax_scale_factor(), 1.8739, 1e-4);
  EXPECT_FALSE(ArgsOf(kFirstRelease + flags).has_softmax_scale_factor());
}

TEST(UpstreamDifferencesTest, SoftmaxTopkUsesTheExpertBias) {
  const std::string flags =
      "num-experts=8 moe-router-load-balancing-type=softmax_topk moe-router-enable-expert-bias";
  EXPECT_TRUE(ArgsOf(flags).moe_router_enable_expert_bias());
  EXPECT_FALSE(ArgsOf(kFirstRelease + flags).moe_router_enable_expert_bias());
}

}  // namespace

}  // namespace ballast::features
