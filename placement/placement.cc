#include "placement/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ballast::placement {
namespace {

double Sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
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

std::vector<double> RankLoads(Loads loads, const Placement& placement) {
  std::vector<double> totals(placement.ranks);
  for (int slot = 0; slot < placement.slots(); ++slot) {
    totals[placement.RankOfSlot(slot)] += loads[placement.expert_in_slot[slot]];
  }
  return totals;
}

double Imbalance(Loads loads, const Placement& placement) {
  const double total = Sum(loads);
  if (total <= 0) return 1;
  return std::ranges::max(RankLoads(loads, placement)) * placement.ranks / total;
}

double LowerBound(Loads loads, int ranks) {
  const double total = Sum(loads);
  if (total <= 0) return 1;
  std::vector<double> rising(loads.begin(), loads.end());
  std::ranges::sort(rising);
  const double peak = rising.back() + Sum(std::span(rising).first(rising.size() / ranks - 1));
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

double Variation(Loads loads, const Placement& placement) {
  const double total = Sum(loads);
  if (total <= 0) return 0;
  return SampleDeviation(RankLoads(loads, placement)) * placement.ranks / total;
}

}  // namespace ballast::placement
