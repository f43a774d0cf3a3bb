#pragma once

#include <vector>

#include "placement/placement.h"
#include "placement/planner.h"

namespace ballast::placement {

struct LayerPlannerOptions {
  int ranks = 1;
  int spare_slots = 0;  // For each rank.
  // Its `match_greedy` applies to the first load and to abrupt changes, so that drift stays cheap.
  PlannerOptions planner;
  // Keeps the placement while the load differs from the one last planned for only by noise.
  bool ignore_noise = true;
};

// Follows one layer through a series of raw loads, starting from its experts in order.
class LayerPlanner {
 public:
  // The ranks divide the experts, and a rank has no more slots than there are experts.
  LayerPlanner(int experts, LayerPlannerOptions options);

  // Returns how many copies arrived on a rank that did not hold their expert.
  int Plan(Loads loads);

  const Placement& placement() const { return placement_; }

  // The present placement's, with a load split evenly among an expert's copies.
  double ImbalanceUnder(Loads loads) const;

 private:
  LayerPlannerOptions options_;
  Placement placement_;
  std::vector<double> planned_for_;
};

}  // namespace ballast::placement
