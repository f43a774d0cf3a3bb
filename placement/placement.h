#pragma once

#include <span>
#include <vector>

// Expert placement: which expert-parallel rank holds each expert of one MoE layer, and measures of
// how evenly that spreads the load. Everything in this folder is pure and deterministic.
namespace ballast::placement {

// The tokens per step that are routed to each expert, indexed by its logical id. None is negative.
using Loads = std::span<const double>;

// A slot is the space for one expert on one rank. Every rank has the same number of slots, and they
// are numbered rank by rank.
struct Placement {
  int ranks = 1;
  std::vector<int> expert_in_slot;

  // Megatron's static placement, with expert `i` in slot `i`. `ranks` must divide `experts`.
  static Placement InOrder(int experts, int ranks);

  int slots() const { return static_cast<int>(expert_in_slot.size()); }
  int slots_per_rank() const { return slots() / ranks; }
  int RankOfSlot(int slot) const { return slot / slots_per_rank(); }
  std::span<const int> ExpertsOn(int rank) const;
  // The inverse of `expert_in_slot`, for a placement without replicas.
  std::vector<int> SlotOfExpert() const;

  bool operator==(const Placement&) const = default;
};

// The migration of one expert from one slot to another.
struct Move {
  int expert = 0;
  int from_slot = 0;
  int to_slot = 0;
};

// The moves that turn `before` into `after`, ordered by `to_slot`. Neither may have replicas.
std::vector<Move> MovesBetween(const Placement& before, const Placement& after);

// The number of slots that hold each expert, indexed by expert.
std::vector<int> ReplicaCounts(const Placement& placement, int experts);

// The load of one replica of each expert, if its load is split evenly among `replicas[expert]`.
std::vector<double> ReplicaLoads(Loads loads, std::span<const int> replicas);

// The load on each rank. An expert's load is split evenly among its replicas, if it has several.
std::vector<double> RankLoads(Loads loads, const Placement& placement);

// The busiest rank's load divided by the mean rank load, or 1 if there is no load.
double PeakOverMean(std::span<const double> rank_loads);

// `PeakOverMean` of the rank loads under `placement`. An expert's load is split evenly among its
// replicas, if it has several.
double Imbalance(Loads loads, const Placement& placement);

// A lower bound on the imbalance of any placement without replicas. At best, the hottest expert
// shares its rank with the lightest ones.
double LowerBound(Loads loads, int ranks);

// The sample standard deviation, with n - 1 as the divisor, or 0 for a single value.
double SampleDeviation(std::span<const double> values);

// The rank loads' sample standard deviation divided by their mean, or 0 if there is no load.
double CoefficientOfVariation(std::span<const double> rank_loads);

}  // namespace ballast::placement
