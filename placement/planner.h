#pragma once

#include <span>
#include <vector>

#include "placement/placement.h"

namespace ballast::placement {

struct PlannerOptions {
  // What moving one expert must take off the busiest rank, as a share of the mean rank load.
  double move_price = 0.005;
  // A plan that lowers `Variation` by less is dropped; 0 keeps every plan.
  double min_variation_drop = 0;
  // Equal numbers mark ranks that share a host, between which a move costs less. Empty if unknown.
  std::vector<int> host_of_rank;
};

// Swaps experts off the busiest rank for as long as a swap gains more than it costs.
// The busiest rank's load never rises, and an expert that stays on its rank keeps its slot.
// Pure and deterministic, so every rank computes the same plan.
Placement PlanPlacement(Loads loads, const Placement& current, const PlannerOptions& options);

// Folds one step's loads into a moving average, with MindSpeed's weights: 0.9 old, 0.1 new.
void UpdatePrediction(Loads observed, std::span<double> predicted);

}  // namespace ballast::placement
