#pragma once

#include <cstdint>
#include <utility>

#include "placement/arrangement.h"
#include "placement/exchanges.h"
#include "placement/placement.h"
#include "placement/planner.h"

namespace ballast::placement {

// Peaks against which a plan is judged.
struct Marks {
  double greedy = 1;
  double bound = 1;
};

// Improves the placements that it is given by exchanges, and keeps the best that it passes.
//
// A plan counts only if it gains more than its moves cost. Of those, the best has the lowest sum of
// peak and cost, except that a plan which spends a small part of its gain wins by matching greedy,
// and next by coming close to the bound.
class Search {
 public:
  // `loads` are shares of the mean rank load. `incumbent` is the plan to beat: `origin` itself,
  // unless that has slots to fill.
  Search(Loads loads, const Placement& origin, const Placement& incumbent, const Marks& marks,
         const PlannerOptions& options);

  // False if not even a plan at the bound could pay.
  bool CanGain() const { return Pays(marks_.bound, incumbent_moves_); }
  // Whether a plan as good as greedy's is still missing, and could pay.
  bool TrailsGreedy() const;
  bool HasReachedMarks() const { return best_.score.first == 0; }
  int64_t work() const { return finder_.work() + setup_work_; }

  // Returns the lowest peak that it reached, whether or not that pays.
  double DescendFrom(Placement start);

  // The order within its ranks is arbitrary.
  const Placement& best() const { return best_.placement; }

 private:
  // The marks that are missed, and then peak plus cost. Lower is better.
  using Score = std::pair<int, double>;
  struct Candidate {
    Placement placement;
    double peak = 0;
    Score score;
  };

  double Cost(double moves) const { return price_ * (moves - incumbent_moves_); }
  bool Pays(double peak, double moves) const;
  Score ScoreOf(double peak, double moves) const;
  void Offer(const Arrangement& arrangement);

  Loads loads_;
  Marks marks_;
  MoveCosts costs_;
  double price_;
  double least_gain_;
  ExchangeFinder finder_;
  int64_t setup_work_ = 0;
  double incumbent_peak_ = 0;
  double incumbent_moves_ = 0;
  bool must_match_greedy_ = false;
  Candidate best_;
};

}  // namespace ballast::placement
