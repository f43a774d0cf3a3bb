#pragma once

#include <cstdint>
#include <utility>

#include "placement/arrangement.h"
#include "placement/exchanges.h"
#include "placement/placement.h"
#include "placement/planner.h"

namespace ballast::placement {

// The peaks that a plan tries to reach, relative to the mean rank load.
struct PeakTargets {
  double greedy = 1;  // What greedy packing from scratch reaches.
  double bound = 1;   // No placement has a lower peak.
};

// A local search that improves placements by exchanges, and keeps the best one that it has seen.
//
// A plan counts only if it gains more than its moves cost. Among those, the best has the lowest sum
// of peak and cost, with one exception. A plan that spends only a small part of its gain on moves
// is preferred if it matches greedy packing, and next if it comes close to the lower bound.
class Search {
 public:
  // `loads` are relative to the mean rank load. Moves are counted from `origin`. `incumbent` is the
  // plan to beat, which is `origin` with any new slots filled.
  Search(Loads loads, const Placement& origin, const Placement& incumbent,
         const PeakTargets& targets, const PlannerOptions& options);

  // Returns false if not even a plan at the lower bound would be worth its moves.
  bool CanGain() const { return IsWorthMoves(targets_.bound, incumbent_moves_); }
  // Whether the best plan is worse than greedy packing, and matching that could be worth the moves.
  bool TrailsGreedy() const;
  bool HasReachedTargets() const { return best_.score.first == 0; }
  int64_t work() const { return finder_.work() + setup_work_; }

  // Applies exchanges to `start` until none helps. Returns the lowest peak that it reached, whether
  // or not that is worth the moves.
  double DescendFrom(Placement start);

  // The best placement so far. The order of the experts within each rank is arbitrary.
  const Placement& best() const { return best_.placement; }

 private:
  // A penalty for the missed targets, and then the peak plus the cost of moves. Lower is better.
  using Score = std::pair<int, double>;
  struct Candidate {
    Placement placement;
    double peak = 0;
    Score score;
  };

  double Cost(double moves) const { return price_ * (moves - incumbent_moves_); }
  bool IsWorthMoves(double peak, double moves) const;
  Score ScoreOf(double peak, double moves) const;
  void Consider(const Arrangement& arrangement);

  Loads loads_;
  PeakTargets targets_;
  MoveCosts costs_;
  double price_;
  double min_gain_;
  ExchangeFinder finder_;
  int64_t setup_work_ = 0;
  double incumbent_peak_ = 0;
  double incumbent_moves_ = 0;
  bool must_match_greedy_ = false;
  Candidate best_;
};

}  // namespace ballast::placement
