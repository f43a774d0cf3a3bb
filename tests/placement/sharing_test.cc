#include "placement/sharing.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <random>

#include "placement/move_price.h"

namespace ballast::placement {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

using Shares = std::vector<std::vector<TokenShare>>;

std::vector<int64_t> ByRank(const Shares& shares, int ranks) {
  std::vector<int64_t> loads(ranks);
  for (const std::vector<TokenShare>& holders : shares) {
    for (const TokenShare& share : holders) loads[share.rank] += share.tokens;
  }
  return loads;
}

// The optimal peak by Hall's theorem: the maximum, over all sets of ranks, of the tokens per rank
// of the experts that are held only within the set.
int64_t LeastPeak(const std::vector<int64_t>& tokens, const Shares& shares, int ranks) {
  int64_t peak = 0;
  for (unsigned set = 1; set < 1U << ranks; ++set) {
    int64_t confined = 0;
    for (size_t expert = 0; expert < tokens.size(); ++expert) {
      const auto inside = [set](const TokenShare& share) { return (set >> share.rank & 1) != 0; };
      if (std::ranges::all_of(shares[expert], inside)) confined += tokens[expert];
    }
    peak = std::max(peak, (confined + std::popcount(set) - 1) / std::popcount(set));
  }
  return peak;
}

TEST(SharingTest, OneSpareSlotBalancesADominantExpert) {
  const std::vector<int64_t> tokens = {700, 0, 90, 10, 100, 0, 50, 50};
  const Placement homes = Placement::InOrder(8, 4);
  const ReplicaMap replicas = ChooseReplicas(tokens, homes, 1);
  EXPECT_THAT(replicas, ElementsAre(IsEmpty(), ElementsAre(0), ElementsAre(0), ElementsAre(0)));
  EXPECT_THAT(ByRank(ShareTokens(tokens, homes, replicas), 4), Each(250));
}

TEST(SharingTest, AnEvenLoadGetsNoReplicas) {
  for (const std::vector<int64_t>& tokens :
       {std::vector<int64_t>{500, 503, 499, 498}, std::vector<int64_t>{0, 0, 0, 0}}) {
    EXPECT_THAT(ChooseReplicas(tokens, Placement::InOrder(4, 2), 2), Each(IsEmpty()));
  }
}

TEST(SharingTest, NoSplitHasALowerPeakEvenForReplicasChosenForOtherCounts) {
  std::mt19937 random(4);
  std::lognormal_distribution<double> skewed(3, 1.5);
  for (int round = 0; round < 1000; ++round) {
    const int ranks = 2 + static_cast<int>(random() % 6);
    const int spare = 1 + static_cast<int>(random() % 3);
    Placement homes = Placement::InOrder(ranks * (1 + static_cast<int>(random() % 4)), ranks);
    std::ranges::shuffle(homes.expert_in_slot, random);
    std::vector<int64_t> tokens(homes.slots());
    const auto draw = [&] { return random() % 5 == 0 ? 0 : std::llround(skewed(random)); };
    std::ranges::generate(tokens, draw);
    const ReplicaMap replicas = ChooseReplicas(tokens, homes, spare);
    for (int rank = 0; rank < ranks; ++rank) {
      ASSERT_LE(std::ssize(replicas[rank]), spare);
      for (const int expert : replicas[rank]) {
        ASSERT_EQ(std::ranges::count(replicas[rank], expert), 1);
        ASSERT_EQ(std::ranges::count(homes.ExpertsOn(rank), expert), 0);
      }
    }
    if (round % 2 == 0) std::ranges::generate(tokens, draw);

    const Shares shares = ShareTokens(tokens, homes, replicas);
    for (size_t expert = 0; expert < tokens.size(); ++expert) {
      int64_t sum = 0;
      for (const TokenShare& share : shares[expert]) {
        ASSERT_GE(share.tokens, 0);
        sum += share.tokens;
      }
      ASSERT_EQ(sum, tokens[expert]);
    }
    ASSERT_EQ(std::ranges::max(ByRank(shares, ranks)), LeastPeak(tokens, shares, ranks));
  }
}

TEST(SharingTest, ARankWithAShareKeepsItsOwnTokensFirst) {
  const std::vector<TokenShare> shares = {{.rank = 2, .tokens = 12}, {.rank = 0, .tokens = 3}};
  EXPECT_THAT(SplitBySource(shares, {5, 6, 4}),
              ElementsAre(ElementsAre(2, 6, 4), ElementsAre(3, 0, 0)));
}

TEST(MovePriceTest, FallsWithTheStepsThatCanRepayIt) {
  // 12 bytes take as long as 1,200 operations, or 200 tokens.
  EXPECT_DOUBLE_EQ(MovePrice(12, 1000, 20), 0.01);
  EXPECT_DOUBLE_EQ(MovePrice(12, 1000, 16), 0.0125);
  EXPECT_EQ(MovePrice(12, 1e6, 50), PlannerOptions{}.move_price);
  EXPECT_EQ(MovePrice(12, 0, 2), 0.02);
}

}  // namespace
}  // namespace ballast::placement
