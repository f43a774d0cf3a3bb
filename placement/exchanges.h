#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "placement/arrangement.h"

namespace ballast::placement {

// Differences below this share of the mean rank load are rounding, and could make a search cycle.
inline constexpr double kRounding = 1e-9;

// One or two swaps that leave every rank they touch below the busiest rank's present load.
struct Exchange {
  Swap first;
  std::optional<Swap> second;
  double net_gain = 0;  // After the price of its moves, so it may be negative.
};

// Finds the exchanges that relieve the busiest rank most for their price.
class ExchangeFinder {
 public:
  // Load that is taken off below `floor` is no gain.
  ExchangeFinder(double price_per_move, double floor) : price_(price_per_move), floor_(floor) {}

  // One expert for another.
  std::optional<Exchange> BestSwap(const Arrangement& arrangement);

  // Two experts for two, or a swap that overloads a rank and then one that relieves it. Slower, and
  // for when no single swap helps. It tries swaps on `arrangement` and takes them back.
  std::optional<Exchange> BestDoubleSwap(Arrangement& arrangement);

  // Candidates looked at so far. It bounds a search without a clock.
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

// Sends experts back to their ranks, or at least their hosts, wherever the peak does not rise.
void UndoNeedlessMoves(Arrangement& arrangement);

}  // namespace ballast::placement
