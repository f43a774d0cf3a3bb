#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.h"

// The planner's working state. Its loads are shares of the mean rank load, so a peak is an
// imbalance.
namespace ballast::placement {

// What it takes to have an expert on a rank, in moves: nothing where it already is, half a move
// from the same host, and a whole one from another.
class MoveCosts {
 public:
  MoveCosts(const Placement& origin, int experts, std::span<const int> host_of_rank);

  double Of(int expert, int rank) const { return 0.5 * halves_[rank * experts_ + expert]; }
  double Of(const Placement& placement) const;

 private:
  size_t experts_;
  std::vector<uint8_t> halves_;
};

// Trades the experts `leaving` on rank `from` and `arriving` on rank `to`.
struct Swap {
  int from = 0;
  int leaving = 0;
  int to = 0;
  int arriving = 0;

  Swap Reversed() const { return {from, arriving, to, leaving}; }
};

// A placement under change. It keeps each rank's experts lightest first.
class Arrangement {
 public:
  // No rank of `start` holds an expert twice. `costs` must outlive this.
  Arrangement(Loads loads, Placement start, const MoveCosts& costs);

  const Placement& placement() const { return placement_; }
  const MoveCosts& costs() const { return *costs_; }
  int ranks() const { return placement_.ranks; }
  double moves() const { return moves_; }
  double CopyLoad(int expert) const { return copy_load_[expert]; }
  double RankLoad(int rank) const { return rank_load_[rank]; }
  int Busiest() const;
  int Lightest() const;
  double Peak() const { return RankLoad(Busiest()); }

  // False if a rank would hold an expert twice.
  bool Allows(const Swap& swap) const {
    return !holds_[Cell(swap.leaving, swap.to)] && !holds_[Cell(swap.arriving, swap.from)];
  }
  // Negative if experts return to where they started.
  double MovesAddedBy(const Swap& swap) const {
    return costs_->Of(swap.leaving, swap.to) - costs_->Of(swap.leaving, swap.from) +
           costs_->Of(swap.arriving, swap.from) - costs_->Of(swap.arriving, swap.to);
  }
  void Apply(const Swap& swap);

 private:
  size_t Cell(int expert, int rank) const { return rank * copy_load_.size() + expert; }
  bool IsLighter(int first, int second) const;
  std::span<int> SlotsOf(int rank);
  void Replace(int rank, int leaving, int arriving);
  void AddUp(int rank);

  Placement placement_;
  const MoveCosts* costs_;
  std::vector<double> copy_load_;
  std::vector<double> rank_load_;
  std::vector<bool> holds_;
  double moves_;
};

}  // namespace ballast::placement
