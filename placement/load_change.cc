#include "placement/load_change.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ballast::placement {
namespace {

constexpr double kMinMeanCount = 20;
constexpr double kMaxNoiseZScore = 4.5;
constexpr double kAbruptChange = 0.06;

bool AreCounts(Loads loads, double total) {
  return total >= kMinMeanCount * static_cast<double>(loads.size()) &&
         std::ranges::all_of(loads, [](double load) { return load == std::floor(load); });
}

// The z-score of a chi-square value, by the Wilson-Hilferty approximation.
double ChiSquareZScore(double chi_square, double freedom) {
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(chi_square / freedom) - (1 - variance)) / std::sqrt(variance);
}

}  // namespace

LoadChange ClassifyChange(Loads before, Loads after) {
  const double total_before = std::accumulate(before.begin(), before.end(), 0.0);
  const double total_after = std::accumulate(after.begin(), after.end(), 0.0);
  if (total_before <= 0 || total_after <= 0) return LoadChange::kAbrupt;

  // This is the chi-square distance between the two distributions over experts.
  double squared_change = 0;
  double freedom = -1;
  for (size_t expert = 0; expert < before.size(); ++expert) {
    const double pooled = (before[expert] + after[expert]) / (total_before + total_after);
    if (pooled == 0) continue;
    const double change = after[expert] / total_after - before[expert] / total_before;
    squared_change += change * change / pooled;
    ++freedom;
  }
  if (freedom > 0 && AreCounts(before, total_before) && AreCounts(after, total_after)) {
    const double noise = 1 / total_before + 1 / total_after;
    // Counts that agree much better than samples would are averages, and their change is real.
    if (std::abs(ChiSquareZScore(squared_change / noise, freedom)) <= kMaxNoiseZScore) {
      return LoadChange::kNoise;
    }
    squared_change -= freedom * noise;
  }
  return squared_change > kAbruptChange * kAbruptChange ? LoadChange::kAbrupt : LoadChange::kDrift;
}

}  // namespace ballast::placement
