#pragma once

#include <vector>

#include "placement/placement.h"
#include "placement/planner.h"

namespace ballast::placement {

struct LayerPlannerOptions {
  int ranks = 1;
  int spare_slots = 0;  // The number of extra slots on each rank, for expert replicas.
  // `match_greedy` applies only to the first load and to abrupt changes, so that following a slow
  // drift takes few moves.
  PlannerOptions planner;
  // Keeps the placement while the load differs from the last planned one only by sampling noise.
  bool ignore_noise = true;
};

// Re-plans one layer's placement for each of a series of unsmoothed loads. It starts from
// `Placement::InOrder`.
class LayerPlanner {
 public:
  // `options.ranks` must divide `experts`, and a rank may have at most `experts` slots.
  LayerPlanner(int experts, LayerPlannerOptions options);

  // Updates the placement, and returns how many experts had to be sent to a rank that lacked them.
  int Plan(Loads loads);

  const Placement& placement() const { return placement_; }

  // The imbalance of the current placement under `loads`. It is never below 1, even by rounding.
  double ImbalanceUnder(Loads loads) const;

 private:
  LayerPlannerOptions options_;
  Placement placement_;
  std::vector<double> planned_for_;
};

}  // namespace ballast::placement
