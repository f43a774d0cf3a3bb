#pragma once

#include <span>
#include <vector>

// Which rank holds which of one layer's experts, and how even that makes the load.
namespace ballast::placement {

// Tokens per step, by logical expert. None is negative.
using Loads = std::span<const double>;

// Slots are numbered rank by rank, and every rank has equally many.
struct Placement {
  int ranks = 1;
  std::vector<int> expert_in_slot;

  // Experts in order. `ranks` divides `experts`.
  static Placement InOrder(int experts, int ranks);

  int slots() const { return static_cast<int>(expert_in_slot.size()); }
  int slots_per_rank() const { return slots() / ranks; }
  int RankOfSlot(int slot) const { return slot / slots_per_rank(); }
  std::span<const int> ExpertsOn(int rank) const;
  std::vector<int> SlotOfExpert() const;

  bool operator==(const Placement&) const = default;
};

// An expert's way from one slot to another.
struct Move {
  int expert = 0;
  int from_slot = 0;
  int to_slot = 0;
};

// Ordered by `to_slot`.
std::vector<Move> MovesBetween(const Placement& before, const Placement& after);

std::vector<double> RankLoads(Loads loads, const Placement& placement);

// The busiest rank's load over the mean; 1 if there is no load.
double Imbalance(Loads loads, const Placement& placement);

// No placement has a lower imbalance: the hottest expert shares its rank with at least the
// lightest.
double LowerBound(Loads loads, int ranks);

// The sample standard deviation, with n - 1 as the divisor; 0 for a single value.
double SampleDeviation(std::span<const double> values);

// The rank loads' sample deviation over their mean; 0 if there is no load.
double Variation(Loads loads, const Placement& placement);

}  // namespace ballast::placement
