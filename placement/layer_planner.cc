#include "placement/layer_planner.h"

#include <algorithm>
#include <utility>

#include "placement/load_change.h"

namespace ballast::placement {
namespace {

constexpr double kReplicaMovePrice = 0.01;

// An expert that stays on its rank keeps its slot, so every changed or new slot is an arrival.
int CountArrivals(const Placement& before, const Placement& after) {
  int arrivals = after.slots();
  for (int rank = 0; rank < before.ranks; ++rank) {
    for (int slot = 0; slot < before.slots_per_rank(); ++slot) {
      if (before.ExpertsOn(rank)[slot] == after.ExpertsOn(rank)[slot]) --arrivals;
    }
  }
  return arrivals;
}

}  // namespace

LayerPlanner::LayerPlanner(int experts, LayerPlannerOptions options)
    : options_(std::move(options)), placement_(Placement::InOrder(experts, options_.ranks)) {}

int LayerPlanner::Plan(Loads loads) {
  const bool is_first = planned_for_.empty();
  const LoadChange change = is_first ? LoadChange::kAbrupt : ClassifyChange(planned_for_, loads);
  if (change == LoadChange::kNoise && options_.ignore_noise) return 0;
  planned_for_.assign(loads.begin(), loads.end());

  PlannerOptions options = options_.planner;
  options.match_greedy = options.match_greedy && change == LoadChange::kAbrupt;
  // With replicas, matching greedy packing moves many experts for very little.
  if (options_.planner.match_greedy && options_.spare_slots > 0 && !is_first) {
    options.match_greedy = false;
    options.move_price = kReplicaMovePrice;
  }
  const int slots_per_rank = static_cast<int>(loads.size()) / options_.ranks + options_.spare_slots;
  const Placement before =
      std::exchange(placement_, PlanWithReplicas(loads, placement_, slots_per_rank, options));
  return CountArrivals(before, placement_);
}

double LayerPlanner::ImbalanceUnder(Loads loads) const {
  return std::max(1.0, Imbalance(loads, placement_));
}

}  // namespace ballast::placement
