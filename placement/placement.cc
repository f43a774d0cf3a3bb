#include "placement/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ballast::placement {
namespace {

double Sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

double PeakOverMeanWithTotal(std::span<const double> rank_loads, double total) {
  if (total <= 0) return 1;
  return std::ranges::max(rank_loads) * static_cast<double>(rank_loads.size()) / total;
}

}  // namespace

Placement Placement::InOrder(int experts, int ranks) {
  Placement placement{ranks, std::vector<int>(experts)};
  std::iota(placement.expert_in_slot.begin(), placement.expert_in_slot.end(), 0);
  return placement;
}

std::span<const int> Placement::ExpertsOn(int rank) const {
  const size_t count = slots_per_rank();
  return std::span(expert_in_slot).subspan(rank * count, count);
}

std::vector<int> Placement::SlotOfExpert() const {
  std::vector<int> slot_of(expert_in_slot.size());
  for (int slot = 0; slot < slots(); ++slot) slot_of[expert_in_slot[slot]] = slot;
  return slot_of;
}

std::vector<Move> MovesBetween(const Placement& before, const Placement& after) {
  const std::vector<int> was_in = before.SlotOfExpert();
  std::vector<Move> moves;
  for (int slot = 0; slot < after.slots(); ++slot) {
    const int expert = after.expert_in_slot[slot];
    if (was_in[expert] != slot) moves.push_back({expert, was_in[expert], slot});
  }
  return moves;
}

std::vector<int> ReplicaCounts(const Placement& placement, int experts) {
  std::vector<int> replicas(experts);
  for (const int expert : placement.expert_in_slot) ++replicas[expert];
  return replicas;
}

std::vector<double> ReplicaLoads(Loads loads, std::span<const int> replicas) {
  std::vector<double> split(loads.size());
  for (size_t expert = 0; expert < loads.size(); ++expert) {
    split[expert] = loads[expert] / replicas[expert];
  }
  return split;
}

std::vector<double> RankLoads(Loads loads, const Placement& placement) {
  const std::vector<double> replica_load =
      ReplicaLoads(loads, ReplicaCounts(placement, static_cast<int>(loads.size())));
  std::vector<double> totals(placement.ranks);
  for (int slot = 0; slot < placement.slots(); ++slot) {
    totals[placement.RankOfSlot(slot)] += replica_load[placement.expert_in_slot[slot]];
  }
  return totals;
}

double PeakOverMean(std::span<const double> rank_loads) {
  return PeakOverMeanWithTotal(rank_loads, Sum(rank_loads));
}

// The total is summed by expert, so that its rounding is the same under every placement.
double Imbalance(Loads loads, const Placement& placement) {
  return PeakOverMeanWithTotal(RankLoads(loads, placement), Sum(loads));
}

double LowerBound(Loads loads, int ranks) {
  const double total = Sum(loads);
  if (total <= 0) return 1;
  std::vector<double> ascending(loads.begin(), loads.end());
  std::ranges::sort(ascending);
  const double peak =
      ascending.back() + Sum(std::span(ascending).first(ascending.size() / ranks - 1));
  return std::max(1.0, peak * ranks / total);
}

double SampleDeviation(std::span<const double> values) {
  if (values.size() < 2) return 0;
  const auto count = static_cast<double>(values.size());
  const double mean = Sum(values) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / (count - 1));
}

double CoefficientOfVariation(std::span<const double> rank_loads) {
  const double total = Sum(rank_loads);
  if (total <= 0) return 0;
  return SampleDeviation(rank_loads) * static_cast<double>(rank_loads.size()) / total;
}

}  // namespace ballast::placement
