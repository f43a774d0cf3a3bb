#include "placement/search.h"

#include <algorithm>
#include <optional>

namespace ballast::placement {
namespace {

constexpr double kCloseToBound = 1.005;
// The fraction of its gain that a plan may spend on moves in order to reach a target.
constexpr double kGainSpentOnTargets = 0.5;
// An imbalance that rounds to greedy's at three decimals is not worth forcing moves for.
constexpr double kGreedyTolerance = 0.0005;
// One descent examines at most this many candidate swaps for each slot.
constexpr int64_t kWorkPerSlot = 4'000;

double PricePerMove(const PlannerOptions& options, size_t experts) {
  return options.move_price * std::min(1.0, kExpertsAtFullPrice / static_cast<double>(experts));
}

}  // namespace

Search::Search(Loads loads, const Placement& origin, const Placement& incumbent,
               const PeakTargets& targets, const PlannerOptions& options)
    : loads_(loads),
      targets_(targets),
      costs_(origin, static_cast<int>(loads.size()), options.host_of_rank),
      price_(PricePerMove(options, loads.size())),
      min_gain_(std::max(2 * options.move_price, kLoadEpsilon)),
      // The price is kept above 0, so that ties go to the exchange with fewer moves.
      finder_(std::max(price_, kLoadEpsilon), targets.bound) {
  const Arrangement arrangement(loads, incumbent, costs_);
  incumbent_peak_ = arrangement.Peak();
  incumbent_moves_ = arrangement.moves();
  must_match_greedy_ = options.match_greedy && incumbent_peak_ > targets.greedy + kGreedyTolerance;
  best_ = {incumbent, incumbent_peak_, ScoreOf(incumbent_peak_, incumbent_moves_)};
}

bool Search::TrailsGreedy() const {
  return best_.peak > targets_.greedy + kLoadEpsilon &&
         IsWorthMoves(targets_.greedy, incumbent_moves_);
}

bool Search::IsWorthMoves(double peak, double moves) const {
  const double gain = incumbent_peak_ - peak;
  if (must_match_greedy_) return gain > kLoadEpsilon;
  return gain >= std::max(min_gain_, Cost(moves));
}

Search::Score Search::ScoreOf(double peak, double moves) const {
  const bool is_cheap = Cost(moves) <= kGainSpentOnTargets * (incumbent_peak_ - peak);
  const bool matches_greedy =
      (is_cheap || must_match_greedy_) && peak <= targets_.greedy + kLoadEpsilon;
  const bool close_to_bound = is_cheap && peak <= kCloseToBound * targets_.bound;
  return {(matches_greedy ? 0 : 2) + (close_to_bound ? 0 : 1),
          peak + Cost(moves) + kLoadEpsilon * moves};
}

void Search::Consider(const Arrangement& arrangement) {
  const double peak = arrangement.Peak();
  if (!IsWorthMoves(peak, arrangement.moves())) return;
  const Score score = ScoreOf(peak, arrangement.moves());
  if (score < best_.score) best_ = {arrangement.placement(), peak, score};
}

double Search::DescendFrom(Placement start) {
  const double goal = std::min(targets_.greedy, kCloseToBound * targets_.bound) + kLoadEpsilon;
  const Score score_before = best_.score;
  Arrangement arrangement(loads_, std::move(start), costs_);
  const int64_t slots = arrangement.placement().slots();
  setup_work_ += slots * (16 + arrangement.ranks());
  const int64_t last_work = work() + kWorkPerSlot * slots;
  Consider(arrangement);
  while (arrangement.Peak() > targets_.bound + kLoadEpsilon && work() < last_work) {
    const bool at_goal = arrangement.Peak() <= goal;
    std::optional<Exchange> exchange = finder_.BestSwap(arrangement);
    if (!exchange && !at_goal) exchange = finder_.BestDoubleSwap(arrangement);
    if (!exchange || (at_goal && exchange->net_gain <= 0)) break;
    arrangement.Apply(exchange->first);
    if (exchange->second) arrangement.Apply(*exchange->second);
    Consider(arrangement);
  }
  UndoNeedlessMoves(arrangement);
  Consider(arrangement);
  if (best_.score < score_before) {
    Arrangement trimmed(loads_, best_.placement, costs_);
    UndoNeedlessMoves(trimmed);
    Consider(trimmed);
  }
  return arrangement.Peak();
}

}  // namespace ballast::placement
