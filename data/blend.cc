#include "data/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ballast::data {
namespace {

std::vector<double> Normalized(std::span<const double> weights) {
  // Dividing by the largest weight first keeps the sum from overflowing.
  const double largest = std::ranges::max(weights);
  std::vector<double> result;
  for (const double weight : weights) result.push_back(weight / largest);
  const double total = std::reduce(result.begin(), result.end());
  for (double& weight : result) weight /= total;
  return result;
}

std::vector<int64_t> SharesOf(const std::vector<double>& weights) {
  int64_t period = 1;
  const auto is_whole = [&period](double weight) {
    const double share = weight * static_cast<double>(period);
    return share > 0.5 && std::abs(share - std::round(share)) < 1e-9;
  };
  while (period < Blend::kMaxPeriod && !std::ranges::all_of(weights, is_whole)) ++period;
  std::vector<int64_t> shares(weights.size());
  std::ranges::transform(weights, shares.begin(), [period](double weight) {
    return std::max<int64_t>(1, std::llround(weight * static_cast<double>(period)));
  });
  return shares;
}

}  // namespace

Blend::Blend(std::span<const double> weights) : shares_(SharesOf(Normalized(weights))) {
  const int64_t period = std::reduce(shares_.begin(), shares_.end());
  std::vector<int64_t> taken(shares_.size());
  std::vector<int64_t> owed = shares_;  // This is `weight * max(n, 1) - taken`, times the period.
  draws_.reserve(2 * period);
  for (int64_t n = 0; n < 2 * period; ++n) {
    const auto source = static_cast<int32_t>(std::ranges::max_element(owed) - owed.begin());
    draws_.push_back({source, taken[source]++});
    owed[source] -= period;
    for (size_t i = 0; n > 0 && i < owed.size(); ++i) owed[i] += shares_[i];
  }
}

Blend::Draw Blend::At(int64_t n) const {
  const int64_t period = std::ssize(draws_) / 2;
  const int64_t skipped = std::max<int64_t>(0, n / period - 1);
  Draw draw = draws_[n - skipped * period];
  draw.sample += skipped * shares_[draw.source];
  return draw;
}

}  // namespace ballast::data
