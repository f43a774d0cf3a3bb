#include <gtest/gtest.h>

#include "layout/flops.h"

namespace ballast::layout {
namespace {

// Narayanan et al. (2021) give 72 s l h^2 (1 + s / 6h + V / 12lh) for a sample, with the whole
// square of scores. Causal attention halves the second term.
TEST(FlopsTest, Gpt3HasThePublishedCount) {
  const ModelShape gpt3{.layers = 96,
                        .hidden = 12288,
                        .heads = 96,
                        .key_value_heads = 96,
                        .head_dim = 128,
                        .ffn = 49152,
                        .vocabulary = 51200};
  const double h = 12288;
  EXPECT_DOUBLE_EQ(TrainingFlopsPerToken(gpt3, 2048),
                   72 * 96 * h * h * (1 + 2048 / (12 * h) + 51200 / (12 * 96 * h)));
}

// A token of DeepSeek-V3 uses 37 B parameters by its report, of which the embedding has 0.9 B.
TEST(FlopsTest, ATokenOfAnMoeModelCostsSixForEachActiveWeight) {
  const ModelShape v3{.layers = 61,
                      .hidden = 7168,
                      .heads = 128,
                      .key_value_heads = 128,
                      .head_dim = 192,
                      .ffn = 18432,
                      .experts = 256,
                      .expert_ffn = 2048,
                      .top_k = 8,
                      .vocabulary = 129280,
                      .activation = Activation::kSwiglu,
                      .dense_layers = {0, 1, 2},
                      .shared_ffn = 2048,
                      .latent = LatentAttention{1536, 512, 128, 128}};
  EXPECT_NEAR(TrainingFlopsPerToken(v3, 0) / 6, 36.1e9, 0.5e9);
}

}  // namespace

}  // namespace ballast::layout
