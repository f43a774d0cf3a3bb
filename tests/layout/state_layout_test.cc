#include "layout/state_layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace ballast::layout {
namespace {

using ::testing::ElementsAre;

const ModelShape kOneLayer{.layers = 1,
                           .hidden = 10,
                           .heads = 2,
                           .key_value_heads = 1,
                           .head_dim = 5,
                           .experts = 4,
                           .expert_ffn = 7,
                           .vocabulary = 30,
                           .norm = NormKind::kRmsNorm};

TEST(StateLayoutTest, BucketsFillBackwardsInMegatronsOrderOfDefinition) {
  const StateLayout layout = LayOutState(kOneLayer, {2, 2, 0}, {.bucket_elements = 140});
  std::vector<std::string> buckets(layout.buckets.size());
  for (const PlacedTensor& placed : layout.tensors) {
    buckets[placed.bucket] += placed.tensor.name.substr(0, placed.tensor.name.rfind('.')) + " ";
  }
  // From the end, the dense buckets have 300, 10 + 40 + 10 + 200 and 100 + 10 + 300 elements. Each
  // expert has 140, and so fills a bucket.
  EXPECT_THAT(buckets,
              ElementsAre("embedding layers.0.attention_norm layers.0.attention.output ",
                          "layers.0.attention.qkv layers.0.mlp_norm layers.0.router final_norm ",
                          "output ", "layers.0.slots.0.fc1 layers.0.slots.0.fc2 ",
                          "layers.0.slots.1.fc1 layers.0.slots.1.fc2 "));
}

TEST(StateLayoutTest, ShardsAreWholeBlocksThatCoverEachElementOnce) {
  std::mt19937 random(4);
  for (int round = 0; round < 100; ++round) {
    ModelShape shape = kOneLayer;
    shape.layers = 1 + static_cast<int>(random() % 3);
    shape.hidden = 1 + static_cast<int64_t>(random() % 90);
    shape.linear_bias = random() % 2 == 0;
    const int expert_parallel = 1 << random() % 3;
    const int tensor_parallel = 1 + static_cast<int>(random() % 3);
    const int stages = 1 + static_cast<int>(random() % shape.layers);
    shape.heads = shape.key_value_heads = tensor_parallel;
    shape.tied_output = random() % 2 == 0;
    const int world =
        expert_parallel * tensor_parallel * stages * (1 + static_cast<int>(random() % 3));
    const LayoutOptions options{true, static_cast<int64_t>(random() % 2000)};
    int64_t covered = 0;
    for (int rank = 0; rank < world; ++rank) {
      const StateLayout layout =
          LayOutState(shape, {world, expert_parallel, rank, tensor_parallel, stages}, options);
      for (const PlacedTensor& placed : layout.tensors) {
        const Segment& segment = layout.segments[placed.segment];
        ASSERT_EQ(Intersect(placed.range, segment.range), placed.range);
        ASSERT_EQ(placed.range.begin % kBlockElements + segment.shard.begin % kBlockElements, 0);
        covered += Intersect(placed.range, segment.shard).size();
      }
    }
    ASSERT_EQ(covered, CountParameters(shape));
  }
}

TEST(ContiguousRunsTest, MapFusedAndShardedElementsToLogicalIndices) {
  // Rows 2 and 3 of one matrix, then columns 4 to 6 of rows 0 and 1 of a wider one.
  const LocalTensor tensor{.subtensors = {{"a", 3, {2, 4}, {0, 3}}, {"b.*", 10, {0, 2}, {4, 7}}}};
  std::vector<std::string> runs;
  for (const ContiguousRun& run : ContiguousRuns(tensor, {1, 11})) {
    runs.push_back(run.subtensor->LogicalName(9) + "@" + std::to_string(run.first_logical) + "+" +
                   std::to_string(run.local.size()));
  }
  EXPECT_THAT(runs, ElementsAre("a@7+5", "b.9@4+3", "b.9@14+2"));
}

TEST(RankGridTest, ExpertGroupsAreAdjacentRanks) {
  const RankGrid grid{.world = 6, .expert_parallel = 2, .rank = 3};
  EXPECT_THAT(grid.ExpertGroup(), ElementsAre(2, 3));
  EXPECT_THAT(grid.ExpertDataGroup(), ElementsAre(1, 3, 5));
}

}  // namespace
}  // namespace ballast::layout
