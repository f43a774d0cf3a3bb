#include <cstdint>
#include <vector>

#include <gmock/gmock.h>

#include "layout/context_split.h"

namespace ballast::layout {

namespace {

using testing::ElementsAre;

// One head leaves only the queries to split. Halves would score 10 and 26 pairs.
TEST(ContextSplitTest, TwoRanksScoreEighteenPairsEachOfEightTokens) {
  const ContextSplit split(2, 1, 1);
  EXPECT_THAT(split.Chunks(0, 8), ElementsAre(Range{0, 2}, Range{6, 8}));
  EXPECT_THAT(split.Chunks(1, 8), ElementsAre(Range{2, 4}, Range{4, 6}));
  EXPECT_THAT(split.Keys(2, 8)[1].tokens,
              ElementsAre(Range{0, 4}, Range{0, 6}, Range{8, 12}, Range{8, 14}));
}

TEST(ContextSplitTest, HeadsAreSplitAsFarAsTheirGroupsAllow) {
  EXPECT_EQ(ContextSplit(4, 32, 8).head_ranks(), 4);
  EXPECT_FALSE(ContextSplit(4, 32, 8).repeats_keys());
  EXPECT_EQ(ContextSplit(16, 32, 8).head_ranks(), 16);
  EXPECT_EQ(ContextSplit(16, 32, 8).KeyHeads(5), (Range{2, 3}));
  EXPECT_TRUE(ContextSplit(16, 32, 8).repeats_keys());
  EXPECT_EQ(ContextSplit(4, 14, 2).head_ranks(), 2);
  // Six heads would be a group and a half.
  EXPECT_EQ(ContextSplit(2, 12, 3).head_ranks(), 1);
}

TEST(ContextSplitTest, EveryHeadOfEveryTokenIsOneRanksQuery) {
  constexpr int64_t kHeads = 12;
  for (int ranks = 1; ranks <= 9; ++ranks) {
    for (const int64_t sequence : {1, 5, 31}) {
      std::vector<int> owners(2 * sequence * kHeads);
      for (const AttentionShare& share : ContextSplit(ranks, kHeads, 4).Queries(2, sequence)) {
        for (const Range run : share.tokens) {
          for (int64_t i = run.begin * kHeads; i < run.end * kHeads; ++i)
            owners[i] += share.heads.Contains(i % kHeads) ? 1 : 0;
        }
      }
      EXPECT_THAT(owners, testing::Each(1)) << ranks << " ranks, " << sequence << " tokens";
    }
  }
}

}  // namespace

}  // namespace ballast::layout
