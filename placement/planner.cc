#include "placement/planner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "placement/packing.h"
#include "placement/search.h"

namespace ballast::placement {
namespace {

// Each round but the last gains at least the price of a swap, and a third round is rare.
constexpr int kMaxRounds = 16;
// A slot is reassigned only to an expert whose load per replica is higher by this factor.
constexpr double kReplicaHysteresis = 1.25;
// This is enough work to try many replica counts when slots are few, which is when they matter.
constexpr int64_t kMaxWorkForCounts = 100'000;

Placement PackFromScratch(Loads loads, std::span<const int> replicas, const Placement& current) {
  return MatchRanks(Pack(loads, replicas, {current.ranks, {}}), current, std::ssize(loads));
}

// Moves `replicas` towards `ideal`, by reassigning slots from the experts that need them least to
// those that clearly need them more.
std::vector<int> AdjustReplicaCounts(Loads loads, std::vector<int> replicas,
                                     const std::vector<int>& ideal) {
  for (;;) {
    int donor = -1;
    int recipient = -1;
    const auto load = [&](int expert, int change) {
      return loads[expert] / (replicas[expert] + change);
    };
    for (int e = 0; e < std::ssize(loads); ++e) {
      if (replicas[e] > ideal[e] && (donor < 0 || load(e, -1) < load(donor, -1))) donor = e;
      if (replicas[e] < ideal[e] && (recipient < 0 || load(e, 0) > load(recipient, 0))) {
        recipient = e;
      }
    }
    if (donor < 0 || load(recipient, 0) <= kReplicaHysteresis * load(donor, -1)) return replicas;
    --replicas[donor];
    ++replicas[recipient];
  }
}

// With few slots, the replica counts that equalize the load per replica need not pack best. This is
// a best-first search over counts, in which each step reassigns one slot to another expert.
void TryOtherReplicaCounts(Loads loads, const std::vector<int>& ideal, const Placement& current,
                           Search& search) {
  const int experts = static_cast<int>(loads.size());
  std::set<std::vector<int>> tried = {ideal};
  std::multimap<double, std::vector<int>> by_peak = {{0, ideal}};
  while (!by_peak.empty()) {
    const std::vector<int> replicas = std::move(by_peak.extract(by_peak.begin()).mapped());
    for (int donor = 0; donor < experts; ++donor) {
      for (int recipient = 0; recipient < experts && replicas[donor] > 1; ++recipient) {
        if (!search.TrailsGreedy() || search.work() > kMaxWorkForCounts) return;
        std::vector<int> trial = replicas;
        --trial[donor];
        if (++trial[recipient] > current.ranks || !tried.insert(trial).second) continue;
        by_peak.emplace(search.DescendFrom(PackFromScratch(loads, trial, current)), trial);
      }
    }
  }
}

// Searches from the nearest starting points first, since they move fewest experts.
Placement PlanOnce(Loads loads, const Placement& current, const std::vector<int>& ideal_replicas,
                   const PeakTargets& targets, const PlannerOptions& options) {
  const int experts = static_cast<int>(loads.size());
  const int slots = std::accumulate(ideal_replicas.begin(), ideal_replicas.end(), 0);
  Placement filled = current.slots() == slots ? current : Pack(loads, ideal_replicas, current);
  Search search(loads, current, filled, targets, options);
  if (!search.CanGain()) return filled;

  const std::vector<int> replicas = ReplicaCounts(filled, experts);
  const std::vector<int> adjusted = AdjustReplicaCounts(loads, replicas, ideal_replicas);
  // No exchange helps if a single replica's load exceeds greedy packing's peak.
  if (adjusted == replicas || std::ranges::max(ReplicaLoads(loads, replicas)) <= targets.greedy) {
    search.DescendFrom(filled);
  }
  if (adjusted != replicas && !search.HasReachedTargets()) {
    search.DescendFrom(Pack(loads, adjusted, current));
  }
  if (search.TrailsGreedy() && ideal_replicas != adjusted) {
    search.DescendFrom(Pack(loads, ideal_replicas, current));
  }
  if (search.TrailsGreedy()) {
    const double peak = search.DescendFrom(PackFromScratch(loads, ideal_replicas, current));
    if (peak > targets.greedy + kLoadEpsilon) {
      TryOtherReplicaCounts(loads, ideal_replicas, current, search);
    }
  }
  return search.best();
}

}  // namespace

Placement PlanPlacement(Loads loads, const Placement& current, const PlannerOptions& options) {
  return PlanWithReplicas(loads, current, current.slots_per_rank(), options);
}

Placement PlanWithReplicas(Loads loads, const Placement& current, int slots_per_rank,
                           const PlannerOptions& options) {
  const int experts = static_cast<int>(loads.size());
  const int slots = slots_per_rank * current.ranks;
  const std::vector<int> replicas = AllocateReplicas(loads, slots, current.ranks);
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  if (total <= 0 || !std::isfinite(total)) {
    return current.slots() == slots ? current : Pack(loads, replicas, current);
  }
  std::vector<double> relative_loads(loads.begin(), loads.end());
  for (double& load : relative_loads) load = load / total * current.ranks;
  // The greedy baseline packs the raw token counts, in which ties between ranks are exact.
  const PeakTargets targets{
      .greedy = GreedyPeak(loads, current.ranks, slots) / total * current.ranks,
      .bound = slots == experts ? LowerBound(loads, current.ranks) : 1};

  // A plan is final only once planning from it changes nothing.
  Placement planned = current;
  for (int round = 0; round < kMaxRounds; ++round) {
    Placement next = PlanOnce(relative_loads, planned, replicas, targets, options);
    if (next == planned) break;
    planned = std::move(next);
  }
  if (options.min_variation_drop > 0 && current.slots() == slots) {
    const double drop = CoefficientOfVariation(RankLoads(loads, current)) -
                        CoefficientOfVariation(RankLoads(loads, planned));
    if (drop < options.min_variation_drop) return current;
  }
  return KeepSlots(planned, current, experts);
}

void UpdatePrediction(Loads observed, std::span<double> predicted) {
  for (size_t expert = 0; expert < predicted.size(); ++expert) {
    predicted[expert] = 0.9 * predicted[expert] + 0.1 * observed[expert];
  }
}

}  // namespace ballast::placement
