#include "placement/layer_planner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "placement/load_change.h"

namespace ballast::placement {
namespace {

// An expert that stays on its rank keeps its slot, so any other content of a slot has arrived.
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
  const LoadChange change =
      planned_for_.empty() ? LoadChange::kAbrupt : ClassifyChange(planned_for_, loads);
  if (change == LoadChange::kNoise && options_.ignore_noise) return 0;
  planned_for_.assign(loads.begin(), loads.end());

  PlannerOptions options = options_.planner;
  options.match_greedy = options.match_greedy && change == LoadChange::kAbrupt;
  const int slots_per_rank = static_cast<int>(loads.size()) / options_.ranks + options_.spare_slots;
  const Placement before =
      std::exchange(placement_, PlanWithCopies(loads, placement_, slots_per_rank, options));
  return CountArrivals(before, placement_);
}

double LayerPlanner::ImbalanceUnder(Loads loads) const {
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  if (total <= 0) return 1;
  const double peak = std::ranges::max(RankLoads(LoadsPerCopy(loads, placement_), placement_));
  return std::max(1.0, peak * placement_.ranks / total);
}

}  // namespace ballast::placement
