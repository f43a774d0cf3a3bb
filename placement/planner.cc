#include "placement/planner.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace ballast::placement {
namespace {

// Gains below this share of the mean rank load are rounding, and could make the search cycle.
constexpr double kLeastGain = 1e-9;

// The two slots whose swap gains most after its price, if any gains.
std::optional<std::pair<int, int>> BestSwap(Loads loads, const Placement& placement,
                                            const std::vector<int>& home_rank, double price,
                                            double least_gain) {
  const std::vector<double> totals = RankLoads(loads, placement);
  const auto busiest = static_cast<int>(std::ranges::max_element(totals) - totals.begin());
  // Leaving the rank on which it started costs an expert one move, and returning refunds it.
  const auto moves = [&](int expert, int from, int to) {
    return static_cast<int>(home_rank[expert] == from) - static_cast<int>(home_rank[expert] == to);
  };

  std::optional<std::pair<int, int>> best;
  double best_net = least_gain;
  const int first = busiest * placement.slots_per_rank();
  for (int out = first; out < first + placement.slots_per_rank(); ++out) {
    for (int in = 0; in < placement.slots(); ++in) {
      const int other = placement.RankOfSlot(in);
      const int leaving = placement.expert_in_slot[out];
      const int arriving = placement.expert_in_slot[in];
      const double shift = loads[leaving] - loads[arriving];
      const double gain = std::min(shift, totals[busiest] - totals[other] - shift);
      if (gain <= least_gain) continue;
      const double net =
          gain - price * (moves(leaving, busiest, other) + moves(arriving, other, busiest));
      if (net > best_net) {
        best_net = net;
        best = {out, in};
      }
    }
  }
  return best;
}

// An expert that left its rank and came back may have landed in another slot.
void RestoreSlots(const Placement& current, Placement& planned) {
  const std::vector<int> was_in = current.SlotOfExpert();
  for (int slot = 0; slot < planned.slots(); ++slot) {
    for (;;) {
      const int home = was_in[planned.expert_in_slot[slot]];
      if (home == slot || planned.RankOfSlot(home) != planned.RankOfSlot(slot)) break;
      std::swap(planned.expert_in_slot[slot], planned.expert_in_slot[home]);
    }
  }
}

}  // namespace

Placement PlanPlacement(Loads loads, const Placement& current, const PlannerOptions& options) {
  const double mean = std::accumulate(loads.begin(), loads.end(), 0.0) / current.ranks;
  std::vector<int> home_rank = current.SlotOfExpert();
  for (int& slot : home_rank) slot = current.RankOfSlot(slot);

  Placement planned = current;
  while (const auto swap =
             BestSwap(loads, planned, home_rank, options.move_price * mean, kLeastGain * mean)) {
    std::swap(planned.expert_in_slot[swap->first], planned.expert_in_slot[swap->second]);
  }
  RestoreSlots(current, planned);

  // Where two ranks tie for busiest, relieving one alone saves no time.
  const bool helps = Imbalance(loads, planned) < Imbalance(loads, current);
  const double drop = Variation(loads, current) - Variation(loads, planned);
  return helps && drop >= options.min_variation_drop ? planned : current;
}

void UpdatePrediction(Loads observed, std::span<double> predicted) {
  for (size_t expert = 0; expert < predicted.size(); ++expert) {
    predicted[expert] = 0.9 * predicted[expert] + 0.1 * observed[expert];
  }
}

}  // namespace ballast::placement
