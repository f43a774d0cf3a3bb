#include <cmath>
#include <random>

#include <gtest/gtest.h>

#include "placement/layer_planner.h"
#include "placement/load_change.h"

namespace ballast::placement {
namespace {

constexpr int kExperts = 64;

std::vector<double> Jittered(std::vector<double> loads, double spread, std::mt19937& random) {
  std::normal_distribution<double> normal(0, spread);
  for (double& load : loads) load = std::round(load * std::exp(normal(random)));
  return loads;
}

std::vector<double> Sampled(std::vector<double> rates, std::mt19937& random) {
  for (double& rate : rates) rate = std::poisson_distribution<int>(rate)(random);
  return rates;
}

std::vector<double> Skewed(double median, std::mt19937& random) {
  return Jittered(std::vector<double>(kExperts, median), 0.5, random);
}

TEST(LoadChangeTest, TellsNoiseFromDriftAndFromANewLoad) {
  std::mt19937 random(1);
  const std::vector<double> rates = Skewed(300, random);
  const std::vector<double> large = Skewed(1e6, random);
  EXPECT_EQ(ClassifyChange(Sampled(rates, random), Sampled(rates, random)), LoadChange::kNoise);
  EXPECT_EQ(ClassifyChange(rates, rates), LoadChange::kDrift);
  EXPECT_EQ(ClassifyChange(rates, Jittered(rates, 0.01, random)), LoadChange::kDrift);
  EXPECT_EQ(ClassifyChange(large, Jittered(large, 0.02, random)), LoadChange::kDrift);
  EXPECT_EQ(ClassifyChange(large, Jittered(large, 0.2, random)), LoadChange::kAbrupt);
  EXPECT_EQ(ClassifyChange(std::vector<double>(kExperts), rates), LoadChange::kAbrupt);
}

TEST(LoadChangeTest, DoesNotTakeSharesOrTinyCountsForSamples) {
  using Row = std::vector<double>;
  EXPECT_EQ(ClassifyChange(Row{0.4, 0.3, 0.3}, Row{0.3, 0.3, 0.4}), LoadChange::kAbrupt);
  EXPECT_EQ(ClassifyChange(Row{8, 7, 2, 1}, Row{7, 2, 8, 1}), LoadChange::kAbrupt);
}

TEST(LayerPlannerTest, MovesNothingUnderASteadySampledLoad) {
  std::mt19937 random(2);
  const std::vector<double> rates = Skewed(200, random);
  for (const int spare_slots : {0, 1}) {
    LayerPlanner planner(kExperts, {16, spare_slots, {.match_greedy = true}});
    EXPECT_GT(planner.Plan(Sampled(rates, random)), 0);
    for (int step = 0; step < 50; ++step) ASSERT_EQ(planner.Plan(Sampled(rates, random)), 0);
    EXPECT_GT(planner.Plan(Skewed(200, random)), 0);
  }
}

TEST(LayerPlannerTest, FollowsADriftWithFewMoves) {
  std::mt19937 random(3);
  for (const int spare_slots : {0, 1}) {
    std::vector<double> loads = Skewed(1e5, random);
    LayerPlanner planner(kExperts, {8, spare_slots, {.match_greedy = true}});
    planner.Plan(loads);
    for (int step = 0; step < 100; ++step) {
      loads = Jittered(loads, 0.01, random);
      ASSERT_LT(planner.Plan(loads), 0.1 * kExperts);
      // With replicas, a move must also gain 1%.
      ASSERT_LT(planner.ImbalanceUnder(loads), (1.03 + 0.01 * spare_slots) * LowerBound(loads, 8));
    }
  }
}

TEST(LayerPlannerTest, WithReplicasMovesPayTheirWayAfterTheFirstPlan) {
  std::mt19937 random(5);
  LayerPlanner by_default(kExperts, {8, 1, {.match_greedy = true}});
  LayerPlanner priced(kExperts, {8, 1, {.move_price = 0.01}});
  std::vector<double> loads = Skewed(1e5, random);
  by_default.Plan(loads);
  priced.Plan(loads);
  int default_moves = 0;
  int priced_moves = 0;
  for (int step = 0; step < 50; ++step) {
    loads = Jittered(loads, 0.3, random);
    default_moves += by_default.Plan(loads);
    priced_moves += priced.Plan(loads);
  }
  EXPECT_GT(priced_moves, 0);
  EXPECT_LT(default_moves, 1.25 * priced_moves);
}

TEST(LayerPlannerTest, FillsTheSpareSlotsEvenWithoutLoad) {
  LayerPlanner planner(8, {.ranks = 4, .spare_slots = 2});
  const std::vector<double> idle(8);
  EXPECT_GE(planner.Plan(idle), 4 * 2);
  EXPECT_EQ(planner.placement().slots_per_rank(), 4);
  EXPECT_EQ(planner.Plan(idle), 0);
  EXPECT_EQ(planner.ImbalanceUnder(idle), 1);
}

}  // namespace
}  // namespace ballast::placement
