#include "placement/planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

namespace ballast::placement {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

// The kinds are: nearly even, skewed, mostly idle, full of ties, and with one dominant expert.
constexpr int kKindsOfLoad = 5;

std::vector<double> RandomLoads(int kind, int experts, std::mt19937& random) {
  std::normal_distribution<double> normal;
  std::vector<double> loads(experts);
  for (double& load : loads) {
    const double spread = kind == 0 ? 0.15 : 0.8;
    load = std::floor(5000 * std::exp(spread * normal(random)));
    if (kind == 2 && random() % 3 != 0) load = 0;
    if (kind == 3) load = static_cast<double>(random() % 4);
  }
  if (kind == 4) loads[random() % experts] = 3000.0 * experts;
  return loads;
}

double PeakOf(Loads loads, const Placement& placement) {
  std::vector<double> totals(placement.ranks);
  for (int slot = 0; slot < placement.slots(); ++slot) {
    const int expert = placement.expert_in_slot[slot];
    totals[placement.RankOfSlot(slot)] +=
        loads[expert] / static_cast<double>(std::ranges::count(placement.expert_in_slot, expert));
  }
  return std::ranges::max(totals);
}

// An independent version of greedy packing, preceded by replication if there are spare slots.
double BaselinePeak(Loads loads, int ranks, int slots_per_rank) {
  std::vector<double> split(loads.begin(), loads.end());
  std::vector<int> replicas(loads.size(), 1);
  for (auto slot = std::ssize(loads); slot < ranks * slots_per_rank; ++slot) {
    const size_t hottest = std::ranges::max_element(split) - split.begin();
    split[hottest] = loads[hottest] / ++replicas[hottest];
  }
  std::multiset<double, std::greater<>> pieces;
  for (size_t expert = 0; expert < loads.size(); ++expert) {
    for (int replica = 0; replica < replicas[expert]; ++replica) pieces.insert(split[expert]);
  }
  std::vector<double> open(ranks);
  std::vector<int> used(ranks);
  double peak = 0;
  for (const double piece : pieces) {
    const size_t rank = std::ranges::min_element(open) - open.begin();
    peak = std::max(peak, open[rank] += piece);
    if (++used[rank] == slots_per_rank) open[rank] = INFINITY;
  }
  return peak;
}

double BruteForcePeak(Loads loads, int ranks) {
  std::vector<int> rank_of(loads.size());
  for (int expert = 0; expert < std::ssize(loads); ++expert) rank_of[expert] = expert % ranks;
  std::ranges::sort(rank_of);
  double best = INFINITY;
  do {
    std::vector<double> totals(ranks);
    for (size_t expert = 0; expert < loads.size(); ++expert)
      totals[rank_of[expert]] += loads[expert];
    best = std::min(best, std::ranges::max(totals));
  } while (std::ranges::next_permutation(rank_of).found);
  return best;
}

void ExpectValid(const Placement& plan, const Placement& before, int experts, int slots_per_rank) {
  ASSERT_EQ(plan.slots(), before.ranks * slots_per_rank);
  const std::set<int> all(plan.expert_in_slot.begin(), plan.expert_in_slot.end());
  ASSERT_EQ(std::ssize(all), experts);
  ASSERT_EQ(*all.begin(), 0);
  ASSERT_EQ(*all.rbegin(), experts - 1);
  for (int rank = 0; rank < plan.ranks; ++rank) {
    const std::set<int> held(plan.ExpertsOn(rank).begin(), plan.ExpertsOn(rank).end());
    ASSERT_EQ(std::ssize(held), slots_per_rank);
    for (int slot = 0; slot < before.slots_per_rank(); ++slot) {
      const int expert = before.ExpertsOn(rank)[slot];
      ASSERT_EQ(held.contains(expert), plan.ExpertsOn(rank)[slot] == expert);
    }
  }
}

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
      {"or to match greedy", {101, 101, 100, 100}, {.match_greedy = true}, 201, 2},
      {"which the price forbids", {101, 101, 100, 100}, {}, 202, 0},
      {"a gain of 60% at 31% a move", {8, 8, 2, 2}, {.move_price = 0.31}, 16, 0},
      {"and at 29%", {8, 8, 2, 2}, {.move_price = 0.29}, 10, 2},
      {"a variation drop of 0.0566 with no threshold", {26, 26, 24, 24}, {}, 50, 2},
      {"the same with a threshold of 0.08", {26, 26, 24, 24}, {.min_variation_drop = 0.08}, 52, 0},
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

TEST(PlannerTest, FindsTheOptimumForEightExperts) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const int ranks = round % 2 == 0 ? 2 : 4;
    const std::vector<double> loads = RandomLoads(round % kKindsOfLoad, 8, random);
    const Placement plan = PlanPlacement(loads, Placement::InOrder(8, ranks), {.move_price = 0});
    // The search does not insist on the last half percent above the bound.
    ASSERT_LE(PeakOf(loads, plan), (ranks == 2 ? 1.005 : 1) * BruteForcePeak(loads, ranks));
  }
}

TEST(PlannerTest, MatchesGreedyOnEveryLoadAndIsIdempotent) {
  std::mt19937 random(2);
  const PlannerOptions options{.match_greedy = true};
  for (const auto& [experts, ranks] :
       {std::pair{8, 8}, {8, 2}, {16, 8}, {60, 4}, {64, 16}, {128, 64}, {256, 32}, {384, 2}}) {
    Placement current = Placement::InOrder(experts, ranks);
    for (int round = 0; round < 4 * kKindsOfLoad; ++round) {
      SCOPED_TRACE(testing::Message() << experts << " on " << ranks << ", round " << round);
      const std::vector<double> loads = RandomLoads(round % kKindsOfLoad, experts, random);
      const Placement plan = PlanPlacement(loads, current, options);
      ASSERT_NO_FATAL_FAILURE(ExpectValid(plan, current, experts, experts / ranks));
      EXPECT_LE(PeakOf(loads, plan), 1.0005 * BaselinePeak(loads, ranks, experts / ranks));
      EXPECT_EQ(PlanPlacement(loads, plan, options), plan);
      const Placement priced = PlanPlacement(loads, current, {});
      EXPECT_EQ(PlanPlacement(loads, priced, {}), priced);
      current = plan;
    }
  }
}

TEST(PlannerTest, RelievesRanksThatTieForBusiest) {
  const std::vector<double> loads = {9, 9, 9, 9, 1, 1, 1, 1};
  EXPECT_EQ(PeakOf(loads, PlanPlacement(loads, Placement::InOrder(8, 4), {})), 10);
}

TEST(PlannerTest, MovesWithinAHostWhereThatIsAsGood) {
  const std::vector<double> loads = {9, 9, 1, 1, 1, 1, 1, 1};
  const Placement current = Placement::InOrder(8, 4);
  for (int neighbour = 1; neighbour < 4; ++neighbour) {
    PlannerOptions options{.host_of_rank = {0, 1, 1, 1}};
    options.host_of_rank[neighbour] = 0;
    std::vector<int> destinations;
    for (const Move& move : MovesBetween(current, PlanPlacement(loads, current, options))) {
      destinations.push_back(current.RankOfSlot(move.to_slot));
    }
    EXPECT_THAT(destinations, ElementsAre(0, neighbour));
  }
}

TEST(PlannerTest, CrossesHostsWhereItMust) {
  const std::vector<double> loads = {9, 9, 9, 9, 1, 1, 1, 1};
  const PlannerOptions options{.host_of_rank = {0, 0, 1, 1}};
  EXPECT_EQ(PeakOf(loads, PlanPlacement(loads, Placement::InOrder(8, 4), options)), 10);
}

TEST(PlannerTest, BalancesThousandsOfSortedExperts) {
  std::vector<double> loads(4096);
  std::iota(loads.begin(), loads.end(), 1);
  for (const int ranks : {2, 512}) {
    EXPECT_LT(Imbalance(loads, PlanPlacement(loads, Placement::InOrder(4096, ranks), {})), 1.01);
  }
}

TEST(ReplicasTest, SpreadsADominantExpert) {
  const std::vector<double> loads = {90, 2, 2, 2};
  const Placement plan = PlanWithReplicas(loads, Placement::InOrder(4, 2), 3, {});
  EXPECT_EQ(PeakOf(loads, plan), 48);
  EXPECT_THAT(ReplicaLoads(loads, ReplicaCounts(plan, 4)), UnorderedElementsAre(45, 1, 2, 2));
  EXPECT_THAT(RankLoads(loads, plan), ElementsAre(48, 48));
}

TEST(ReplicasTest, AreValidForAnyNumberOfSlotsAndNeverWorse) {
  std::mt19937 random(3);
  for (int round = 0; round < 300; ++round) {
    const int ranks = 1 + static_cast<int>(random() % 6);
    const int home_slots = 1 + static_cast<int>(random() % 4);
    const int experts = ranks * home_slots;
    const int slots = home_slots + static_cast<int>(random() % (experts - home_slots + 1));
    Placement current = Placement::InOrder(experts, ranks);
    for (int step = 0; step < 3; ++step) {
      const std::vector<double> loads = RandomLoads((round + step) % kKindsOfLoad, experts, random);
      const Placement plan = PlanWithReplicas(loads, current, slots, {});
      ASSERT_NO_FATAL_FAILURE(ExpectValid(plan, current, experts, slots));
      ASSERT_TRUE(step == 0 || PeakOf(loads, plan) <= PeakOf(loads, current));
      ASSERT_EQ(PlanWithReplicas(loads, plan, slots, {}), plan);
      current = plan;
    }
  }
}

TEST(ReplicasTest, KeepUpWithReplicateAndPackOverATrace) {
  std::mt19937 random(4);
  for (const auto& [experts, ranks] : {std::pair{8, 2}, {8, 4}, {16, 16}, {64, 16}, {256, 32}}) {
    for (int kind = 0; kind < kKindsOfLoad; ++kind) {
      const int slots = experts / ranks + 1;
      Placement current = Placement::InOrder(experts, ranks);
      double planned = 0;
      double baseline = 0;
      for (int step = 0; step < 12; ++step) {
        const std::vector<double> loads = RandomLoads(kind, experts, random);
        const double total = std::max(1.0, std::accumulate(loads.begin(), loads.end(), 0.0));
        current = PlanWithReplicas(loads, current, slots, {.match_greedy = true});
        planned += PeakOf(loads, current) / total;
        baseline += BaselinePeak(loads, ranks, slots) / total;
      }
      EXPECT_LE(planned, 1.01 * baseline) << experts << " on " << ranks << ", kind " << kind;
    }
  }
}

TEST(PlacementTest, MeasuresTheWorkedExample) {
  const std::vector<double> loads = {90, 70, 50, 40, 30, 10, 6, 4};
  const Placement in_order = Placement::InOrder(8, 2);
  EXPECT_THAT(RankLoads(loads, in_order), ElementsAre(250, 50));
  EXPECT_DOUBLE_EQ(Imbalance(loads, in_order), 250.0 / 150);
  EXPECT_NEAR(CoefficientOfVariation(RankLoads(loads, in_order)), 0.9428, 1e-4);
  EXPECT_NEAR(CoefficientOfVariation(RankLoads(loads, {2, {0, 3, 5, 6, 1, 2, 4, 7}})), 0.0377,
              1e-4);
  EXPECT_EQ(LowerBound(loads, 2), 1);
  EXPECT_DOUBLE_EQ(LowerBound(loads, 4), (90.0 + 4) / 75);
}

TEST(PlacementTest, PeakOverMeanIsOneWithoutLoad) {
  EXPECT_EQ(PeakOverMean(std::array{6.0, 1.0, 2.0}), 2);
  EXPECT_EQ(PeakOverMean(std::array{0.0, 0.0}), 1);
  EXPECT_EQ(PeakOverMean({}), 1);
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
