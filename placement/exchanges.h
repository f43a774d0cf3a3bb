#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "placement/arrangement.h"

namespace ballast::placement {

// Load differences below this fraction of the mean rank load are treated as rounding error. Acting
// on them could make the search cycle.
inline constexpr double kLoadEpsilon = 1e-9;

// One step of the local search: one or two swaps that leave every rank that they touch below the
// current peak load.
struct Exchange {
  Swap first;
  std::optional<Swap> second;
  // The load taken off the busiest rank, minus the price of the moves. It may be negative.
  double net_gain = 0;
};

// Finds the exchange with the highest net gain for the busiest rank.
class ExchangeFinder {
 public:
  // `floor` is a lower bound on the peak. Relieving a rank below it does not count as a gain.
  ExchangeFinder(double price_per_move, double floor) : price_(price_per_move), floor_(floor) {}

  // The best exchange that trades one expert for another, if any lowers the busiest rank's load.
  std::optional<Exchange> BestSwap(const Arrangement& arrangement);

  // The best exchange of two swaps: either two experts for two, or a swap that overloads a rank
  // followed by one that relieves it. This is slower, so use it only when no single swap helps. It
  // tries swaps on `arrangement`, and reverts them before it returns.
  std::optional<Exchange> BestDoubleSwap(Arrangement& arrangement);

  // The number of candidates examined so far. Unlike a time limit, a limit on it is deterministic.
  int64_t work() const { return work_; }

 private:
  void TrySwapsWith(const Arrangement& arrangement, int from, int to,
                    std::optional<Exchange>& best);
  void TryPairsWith(const Arrangement& arrangement, int from, int to,
                    std::optional<Exchange>& best);
  std::vector<Swap> MildestOverloads(const Arrangement& arrangement, int from);

  double price_;
  double floor_;
  int64_t work_ = 0;
};

// Returns experts to their original ranks, or at least hosts, wherever the peak does not rise.
void UndoNeedlessMoves(Arrangement& arrangement);

}  // namespace ballast::placement
