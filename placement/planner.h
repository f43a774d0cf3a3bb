#pragma once

#include <span>
#include <vector>

#include "placement/placement.h"

namespace ballast::placement {

// A wider layer takes more moves to level, and they overlap in time. Beyond this many experts, the
// price of one move therefore falls in proportion.
inline constexpr int kExpertsAtFullPrice = 32;

struct PlannerOptions {
  // What moving one expert must take off the busiest rank, as a share of the mean rank load. In a
  // layer of any width, a plan must also gain twice this: the price of one swap.
  double move_price = 0.005;
  // A plan that lowers `Variation` by less is dropped; 0 keeps every plan.
  double min_variation_drop = 0;
  // Equal numbers mark ranks that share a host. Where there are several hosts, a move within one
  // costs half. Empty if unknown.
  std::vector<int> host_of_rank;
  // Ends no higher than packing from scratch would, even if the moves do not pay.
  bool match_greedy = false;
};

// Exchanges experts between ranks, where that gains more than it costs.
// The busiest rank's load never rises, an expert that stays on its rank keeps its slot, and
// planning the result again moves nothing. Pure and deterministic, so every rank computes the same
// plan, and its work is bounded without a clock.
Placement PlanPlacement(Loads loads, const Placement& current, const PlannerOptions& options);

// The same for `slots_per_rank` slots, where those beyond one per expert hold further copies and a
// load is split evenly among an expert's copies. Every slot is filled, every expert has a copy, and
// no rank holds an expert twice. The same must be true of `current`, but it may have fewer slots.
// `slots_per_rank` is at most the number of experts.
Placement PlanWithCopies(Loads loads, const Placement& current, int slots_per_rank,
                         const PlannerOptions& options);

// The load of one copy of each expert, which is what `RankLoads` needs if there are several.
std::vector<double> LoadsPerCopy(Loads loads, const Placement& placement);

// Folds one step's loads into a moving average, with MindSpeed's weights: 0.9 old, 0.1 new.
void UpdatePrediction(Loads observed, std::span<double> predicted);

}  // namespace ballast::placement
