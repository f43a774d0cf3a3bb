#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.h"

// The working state of the planner's local search. Loads here are divided by the mean rank load, so
// the peak (the busiest rank's load) equals the imbalance.
namespace ballast::placement {

// The cost of putting an expert on a rank, counted in moves: 0 if `origin` has it there already,
// half a move if it comes from the same host, and a whole move if it comes from another host.
class MoveCosts {
 public:
  MoveCosts(const Placement& origin, int experts, std::span<const int> host_of_rank);

  double Of(int expert, int rank) const { return 0.5 * halves_[rank * experts_ + expert]; }
  double Of(const Placement& placement) const;

 private:
  size_t experts_;
  // The costs in half moves, as a [ranks, experts] matrix.
  std::vector<uint8_t> halves_;
};

// Sends expert `leaving` from rank `from` to rank `to`, and expert `arriving` the other way.
struct Swap {
  int from = 0;
  int leaving = 0;
  int to = 0;
  int arriving = 0;

  Swap Reversed() const { return {from, arriving, to, leaving}; }
};

// A mutable placement that tracks its rank loads and its cost in moves as swaps are applied. Each
// rank's experts are kept sorted by load, lightest first.
class Arrangement {
 public:
  // No rank of `start` may hold an expert twice. `costs` must outlive the arrangement.
  Arrangement(Loads loads, Placement start, const MoveCosts& costs);

  const Placement& placement() const { return placement_; }
  const MoveCosts& costs() const { return *costs_; }
  int ranks() const { return placement_.ranks; }
  double moves() const { return moves_; }
  double ReplicaLoad(int expert) const { return replica_load_[expert]; }
  double RankLoad(int rank) const { return rank_load_[rank]; }
  int Busiest() const;
  int Lightest() const;
  double Peak() const { return RankLoad(Busiest()); }

  // Returns false if the swap would give a rank two replicas of one expert.
  bool Allows(const Swap& swap) const {
    return !holds_[Cell(swap.leaving, swap.to)] && !holds_[Cell(swap.arriving, swap.from)];
  }
  // The change in `moves()` that the swap causes. It is negative if experts return to their origin.
  double MovesAddedBy(const Swap& swap) const {
    return costs_->Of(swap.leaving, swap.to) - costs_->Of(swap.leaving, swap.from) +
           costs_->Of(swap.arriving, swap.from) - costs_->Of(swap.arriving, swap.to);
  }
  void Apply(const Swap& swap);

 private:
  size_t Cell(int expert, int rank) const { return rank * replica_load_.size() + expert; }
  bool IsLighter(int first, int second) const;
  std::span<int> SlotsOf(int rank);
  void Replace(int rank, int leaving, int arriving);
  void RecomputeRankLoad(int rank);

  Placement placement_;
  const MoveCosts* costs_;
  std::vector<double> replica_load_;
  std::vector<double> rank_load_;
  std::vector<bool> holds_;
  double moves_;
};

}  // namespace ballast::placement
