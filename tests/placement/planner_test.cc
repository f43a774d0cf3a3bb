#include "placement/planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace ballast::placement {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;

TEST(PlannerTest, ReachesTheBestPeakWithFewMoves) {
  const struct {
    const char* name;
    std::vector<double> loads;
    PlannerOptions options;
    double peak;
    size_t moves;
  } cases[] = {
      {"no load", {0, 0, 0, 0}, {}, 0, 0},
      {"already even, where greedy gives 18", {8, 7, 1, 6, 5, 5}, {}, 16, 0},
      {"a hot pair parts", {8, 7, 2, 1}, {}, 9, 2},
      {"one giant", {20, 3, 2, 1}, {}, 21, 2},
      {"a gain below its price", {1001, 1001, 1000, 1000}, {}, 2002, 0},
      {"the same for free", {1001, 1001, 1000, 1000}, {.move_price = 0}, 2001, 2},
      {"a drop of 0.0566 passes no gate", {26, 26, 24, 24}, {}, 50, 2},
      {"but not one of 0.08", {26, 26, 24, 24}, {.min_variation_drop = 0.08}, 52, 0},
  };
  for (const auto& c : cases) {
    const Placement current = Placement::InOrder(static_cast<int>(c.loads.size()), 2);
    const Placement plan = PlanPlacement(c.loads, current, c.options);
    EXPECT_EQ(std::ranges::max(RankLoads(c.loads, plan)), c.peak) << c.name;
    EXPECT_EQ(MovesBetween(current, plan).size(), c.moves) << c.name;
  }
}

TEST(PlannerTest, NeverMakesThingsWorseAndMovesOnlyBetweenRanks) {
  std::mt19937 random(6);
  std::lognormal_distribution<double> skewed;
  for (int round = 0; round < 500; ++round) {
    const int ranks = 1 + static_cast<int>(random() % 6);
    Placement current = Placement::InOrder(ranks * (1 + static_cast<int>(random() % 6)), ranks);
    std::ranges::shuffle(current.expert_in_slot, random);
    std::vector<double> loads(current.slots());
    for (double& load : loads) load = std::floor(10 * skewed(random));

    const Placement plan = PlanPlacement(loads, current, {});
    ASSERT_TRUE(std::ranges::is_permutation(plan.expert_in_slot, current.expert_in_slot));
    ASSERT_LE(Imbalance(loads, plan), Imbalance(loads, current));
    ASSERT_GE(Imbalance(loads, plan), LowerBound(loads, ranks));
    for (const Move& move : MovesBetween(current, plan)) {
      ASSERT_NE(plan.RankOfSlot(move.from_slot), plan.RankOfSlot(move.to_slot));
    }
  }
}

TEST(PlacementTest, MeasuresTheWorkedExample) {
  const std::vector<double> loads = {90, 70, 50, 40, 30, 10, 6, 4};
  const Placement in_order = Placement::InOrder(8, 2);
  EXPECT_THAT(RankLoads(loads, in_order), ElementsAre(250, 50));
  EXPECT_DOUBLE_EQ(Imbalance(loads, in_order), 250.0 / 150);
  EXPECT_NEAR(Variation(loads, in_order), 0.9428, 1e-4);
  EXPECT_NEAR(Variation(loads, {2, {0, 3, 5, 6, 1, 2, 4, 7}}), 0.0377, 1e-4);
  EXPECT_EQ(LowerBound(loads, 2), 1);
  EXPECT_DOUBLE_EQ(LowerBound(loads, 4), (90.0 + 4) / 75);
}

TEST(PredictionTest, IsMindSpeedsMovingAverage) {
  std::array<double, 1> predicted{};
  for (const auto& [observed, expected] : {std::pair{100.0, 10.0}, {100.0, 19.0}, {200.0, 37.1}}) {
    UpdatePrediction(std::array{observed}, predicted);
    EXPECT_THAT(predicted, ElementsAre(DoubleNear(expected, 1e-12)));
  }
}

}  // namespace
}  // namespace ballast::placement
