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
constexpr int kMostRounds = 16;
// A copy goes to another expert once that one's load per copy is higher by this factor.
constexpr double kCopyHysteresis = 1.25;
// Enough to try many counts where slots are few, which is where they matter.
constexpr int64_t kMostWorkForCounts = 100'000;

Placement PackAfresh(Loads loads, std::span<const int> copies, const Placement& current) {
  return MatchRanks(Pack(loads, copies, {current.ranks, {}}), current, std::ssize(loads));
}

// Passes copies from the experts that least need them to those that clearly need them more.
std::vector<int> Recount(Loads loads, std::vector<int> copies, const std::vector<int>& ideal) {
  for (;;) {
    int giver = -1;
    int taker = -1;
    const auto load = [&](int expert, int change) {
      return loads[expert] / (copies[expert] + change);
    };
    for (int e = 0; e < std::ssize(loads); ++e) {
      if (copies[e] > ideal[e] && (giver < 0 || load(e, -1) < load(giver, -1))) giver = e;
      if (copies[e] < ideal[e] && (taker < 0 || load(e, 0) > load(taker, 0))) taker = e;
    }
    if (giver < 0 || load(taker, 0) <= kCopyHysteresis * load(giver, -1)) return copies;
    --copies[giver];
    ++copies[taker];
  }
}

// With few slots, the counts that level the copies need not be those that pack best. This passes
// one copy at a time to another expert, going on from the counts that have packed best so far.
void TryOtherCounts(Loads loads, const std::vector<int>& ideal, const Placement& current,
                    Search& search) {
  const int experts = static_cast<int>(loads.size());
  std::set<std::vector<int>> tried = {ideal};
  std::multimap<double, std::vector<int>> by_peak = {{0, ideal}};
  while (!by_peak.empty()) {
    const std::vector<int> copies = std::move(by_peak.extract(by_peak.begin()).mapped());
    for (int giver = 0; giver < experts; ++giver) {
      for (int taker = 0; taker < experts && copies[giver] > 1; ++taker) {
        if (!search.TrailsGreedy() || search.work() > kMostWorkForCounts) return;
        std::vector<int> trial = copies;
        --trial[giver];
        if (++trial[taker] > current.ranks || !tried.insert(trial).second) continue;
        by_peak.emplace(search.DescendFrom(PackAfresh(loads, trial, current)), trial);
      }
    }
  }
}

// Searches from the nearest starting points first, since they move fewest experts.
Placement PlanOnce(Loads loads, const Placement& current, const std::vector<int>& ideal_copies,
                   const Marks& marks, const PlannerOptions& options) {
  const int experts = static_cast<int>(loads.size());
  const int slots = std::accumulate(ideal_copies.begin(), ideal_copies.end(), 0);
  Placement filled = current.slots() == slots ? current : Pack(loads, ideal_copies, current);
  Search search(loads, current, filled, marks, options);
  if (!search.CanGain()) return filled;

  const std::vector<int> copies = CopiesIn(filled, experts);
  const std::vector<int> recounted = Recount(loads, copies, ideal_copies);
  // No exchange helps a copy that outweighs a whole rank.
  if (recounted == copies || std::ranges::max(CopyLoads(loads, copies)) <= marks.greedy) {
    search.DescendFrom(filled);
  }
  if (recounted != copies && !search.HasReachedMarks()) {
    search.DescendFrom(Pack(loads, recounted, current));
  }
  if (search.TrailsGreedy() && ideal_copies != recounted) {
    search.DescendFrom(Pack(loads, ideal_copies, current));
  }
  if (search.TrailsGreedy()) {
    const double peak = search.DescendFrom(PackAfresh(loads, ideal_copies, current));
    if (peak > marks.greedy + kRounding) TryOtherCounts(loads, ideal_copies, current, search);
  }
  return search.best();
}

double VariationWithCopies(Loads loads, const Placement& placement) {
  const std::vector<double> totals = RankLoads(LoadsPerCopy(loads, placement), placement);
  return SampleDeviation(totals) * placement.ranks /
         std::accumulate(totals.begin(), totals.end(), 0.0);
}

}  // namespace

Placement PlanPlacement(Loads loads, const Placement& current, const PlannerOptions& options) {
  return PlanWithCopies(loads, current, current.slots_per_rank(), options);
}

Placement PlanWithCopies(Loads loads, const Placement& current, int slots_per_rank,
                         const PlannerOptions& options) {
  const int experts = static_cast<int>(loads.size());
  const int slots = slots_per_rank * current.ranks;
  const std::vector<int> copies = Replicate(loads, slots, current.ranks);
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  if (total <= 0 || !std::isfinite(total)) {
    return current.slots() == slots ? current : Pack(loads, copies, current);
  }
  std::vector<double> shares(loads.begin(), loads.end());
  for (double& share : shares) share = share / total * current.ranks;
  // Packed in tokens, where ties between ranks are exact.
  const Marks marks{.greedy = GreedyPeak(loads, current.ranks, slots) / total * current.ranks,
                    .bound = slots == experts ? LowerBound(loads, current.ranks) : 1};

  // A plan is final only once planning from it changes nothing.
  Placement planned = current;
  for (int round = 0; round < kMostRounds; ++round) {
    Placement next = PlanOnce(shares, planned, copies, marks, options);
    if (next == planned) break;
    planned = std::move(next);
  }
  if (options.min_variation_drop > 0 && current.slots() == slots &&
      VariationWithCopies(loads, current) - VariationWithCopies(loads, planned) <
          options.min_variation_drop) {
    return current;
  }
  return KeepSlots(planned, current, experts);
}

std::vector<double> LoadsPerCopy(Loads loads, const Placement& placement) {
  return CopyLoads(loads, CopiesIn(placement, static_cast<int>(loads.size())));
}

void UpdatePrediction(Loads observed, std::span<double> predicted) {
  for (size_t expert = 0; expert < predicted.size(); ++expert) {
    predicted[expert] = 0.9 * predicted[expert] + 0.1 * observed[expert];
  }
}

}  // namespace ballast::placement
