#pragma once

#include <span>
#include <vector>

#include "placement/placement.h"

namespace ballast::placement {

// A layer with more experts takes more moves to balance, and those moves overlap in time. Beyond
// this many experts, the price of one move therefore falls in proportion.
inline constexpr int kExpertsAtFullPrice = 32;

struct PlannerOptions {
  // The load that moving one expert must take off the busiest rank, as a fraction of the mean rank
  // load. Whatever the number of experts, a plan must also gain twice this, the price of one swap.
  double move_price = 0.005;
  // A plan is dropped if it lowers the rank loads' `CoefficientOfVariation` by less than this. 0
  // keeps every plan.
  double min_variation_drop = 0;
  // A host id for each rank, or empty if the hosts are unknown. If there are several hosts, a move
  // within one of them costs half.
  std::vector<int> host_of_rank;
  // Requires a peak no higher than greedy packing's, even if the moves cost more than they gain.
  bool match_greedy = false;
};

// Exchanges experts between ranks, where that gains more than it costs.
// The busiest rank's load never rises, an expert that stays on its rank keeps its slot, and
// planning the result again moves nothing. Pure and deterministic, so every rank computes the same
// plan, and its work is bounded without a clock.
Placement PlanPlacement(Loads loads, const Placement& current, const PlannerOptions& options);

// Like `PlanPlacement`, but with `slots_per_rank` slots on each rank. The slots beyond one per
// expert hold replicas, and an expert's load is split evenly among its replicas. In the result
// every slot is filled, every expert has a slot, and no rank holds an expert twice. The same must
// be true of `current`, but it may have fewer slots. `slots_per_rank` is at most the number of
// experts.
Placement PlanWithReplicas(Loads loads, const Placement& current, int slots_per_rank,
                           const PlannerOptions& options);

// Updates the predicted loads, an EMA with MindSpeed's weights: 0.9 * predicted + 0.1 * observed.
void UpdatePrediction(Loads observed, std::span<double> predicted);

}  // namespace ballast::placement
