#include "placement/exchanges.h"

#include <algorithm>
#include <utility>

namespace ballast::placement {
namespace {

// On a rank with many experts, only this many on each side of the ideal partner are tried.
constexpr int kPartners = 8;
// With more slots per rank than this, single swaps are fine-grained enough, and pairs are too slow.
constexpr int kMaxSlotsForPairs = 12;
constexpr int kChainsTried = 6;
constexpr int kUndoPasses = 4;

void KeepBetter(const Exchange& candidate, std::optional<Exchange>& best) {
  if (!best || candidate.net_gain > best->net_gain) best = candidate;
}

struct ExpertPair {
  double load;
  int first;
  int second;
};

std::vector<ExpertPair> PairsOn(const Arrangement& arrangement, int rank) {
  const std::span<const int> experts = arrangement.placement().ExpertsOn(rank);
  std::vector<ExpertPair> pairs;
  pairs.reserve(experts.size() * experts.size() / 2);
  for (size_t i = 0; i < experts.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      pairs.push_back({arrangement.ReplicaLoad(experts[i]) + arrangement.ReplicaLoad(experts[j]),
                       experts[i], experts[j]});
    }
  }
  return pairs;
}

// The swap that saves the most moves by taking `expert` off `rank`, with no load above `peak`.
std::optional<Swap> BestReturn(const Arrangement& arrangement, int expert, int rank, double peak) {
  std::optional<Swap> best;
  double least_added = 0;
  const double cost = arrangement.costs().Of(expert, rank);
  for (int to = 0; cost > 0 && to < arrangement.ranks(); ++to) {
    if (arrangement.costs().Of(expert, to) >= cost) continue;
    for (const int arriving : arrangement.placement().ExpertsOn(to)) {
      const double shift = arrangement.ReplicaLoad(expert) - arrangement.ReplicaLoad(arriving);
      if (arrangement.RankLoad(to) + shift > peak) continue;
      if (arrangement.RankLoad(rank) - shift > peak) break;
      const Swap swap{rank, expert, to, arriving};
      if (!arrangement.Allows(swap) || arrangement.MovesAddedBy(swap) >= least_added) continue;
      least_added = arrangement.MovesAddedBy(swap);
      best = swap;
    }
  }
  return best;
}

}  // namespace

std::optional<Exchange> ExchangeFinder::BestSwap(const Arrangement& arrangement) {
  const int from = arrangement.Busiest();
  std::optional<Exchange> best;
  work_ += arrangement.ranks();
  const int lightest = arrangement.Lightest();
  for (int turn = 0; turn < arrangement.ranks(); ++turn) {
    // A good swap found early rules out most ranks.
    const int to = (lightest + turn) % arrangement.ranks();
    const double gap = arrangement.RankLoad(from) - arrangement.RankLoad(to);
    // At best a swap closes the gap and refunds two moves.
    if (gap <= kLoadEpsilon || (best && gap / 2 + 2 * price_ <= best->net_gain)) continue;
    TrySwapsWith(arrangement, from, to, best);
  }
  return best;
}

void ExchangeFinder::TrySwapsWith(const Arrangement& arrangement, int from, int to,
                                  std::optional<Exchange>& best) {
  const double gap = arrangement.RankLoad(from) - arrangement.RankLoad(to);
  const double excess = arrangement.RankLoad(from) - floor_;
  const std::span<const int> partners = arrangement.placement().ExpertsOn(to);
  const int count = static_cast<int>(partners.size());
  int ideal = 0;
  for (const int leaving : arrangement.placement().ExpertsOn(from)) {
    const double load = arrangement.ReplicaLoad(leaving);
    while (ideal < count && arrangement.ReplicaLoad(partners[ideal]) < load - gap / 2) ++ideal;
    const auto helps = [&](int index) {
      ++work_;
      const Swap swap{from, leaving, to, partners[index]};
      const double shift = load - arrangement.ReplicaLoad(swap.arriving);
      const double gain = std::min({shift, gap - shift, excess});
      if (gain <= kLoadEpsilon) return false;
      const double net_gain = gain - price_ * arrangement.MovesAddedBy(swap);
      if ((!best || net_gain > best->net_gain) && arrangement.Allows(swap)) {
        best = {swap, std::nullopt, net_gain};
      }
      return true;
    };
    // The gain falls on both sides of the partner that would level the two ranks.
    for (int i = ideal; i < std::min(count, ideal + kPartners) && helps(i);) ++i;
    for (int i = ideal - 1; i >= std::max(0, ideal - kPartners) && helps(i);) --i;
  }
}

void ExchangeFinder::TryPairsWith(const Arrangement& arrangement, int from, int to,
                                  std::optional<Exchange>& best) {
  const double gap = arrangement.RankLoad(from) - arrangement.RankLoad(to);
  const double excess = arrangement.RankLoad(from) - floor_;
  if (gap <= kLoadEpsilon) return;
  const std::vector<ExpertPair> partners = PairsOn(arrangement, to);
  for (const ExpertPair& leaving : PairsOn(arrangement, from)) {
    work_ += std::ssize(partners);
    for (const ExpertPair& arriving : partners) {
      const double shift = leaving.load - arriving.load;
      const double gain = std::min({shift, gap - shift, excess});
      if (gain <= kLoadEpsilon) continue;
      const Swap first{from, leaving.first, to, arriving.first};
      const Swap second{from, leaving.second, to, arriving.second};
      if (!arrangement.Allows(first) || !arrangement.Allows(second)) continue;
      const double moves = arrangement.MovesAddedBy(first) + arrangement.MovesAddedBy(second);
      KeepBetter({first, second, gain - price_ * moves}, best);
    }
  }
}

// Returns a few swaps that relieve `from`: those that leave the least load on the other rank.
std::vector<Swap> ExchangeFinder::MildestOverloads(const Arrangement& arrangement, int from) {
  std::vector<std::pair<double, Swap>> mildest;
  for (int to = 0; to < arrangement.ranks(); ++to) {
    const std::span<const int> partners = arrangement.placement().ExpertsOn(to);
    size_t lighter = 0;
    for (const int leaving : arrangement.placement().ExpertsOn(from)) {
      ++work_;
      const double load = arrangement.ReplicaLoad(leaving);
      while (lighter < partners.size() &&
             arrangement.ReplicaLoad(partners[lighter]) < load - kLoadEpsilon) {
        ++lighter;
      }
      if (lighter == 0) continue;
      const Swap swap{from, leaving, to, partners[lighter - 1]};
      if (!arrangement.Allows(swap)) continue;
      const double after = arrangement.RankLoad(to) + load - arrangement.ReplicaLoad(swap.arriving);
      mildest.emplace(std::ranges::upper_bound(mildest, after, {}, &std::pair<double, Swap>::first),
                      after, swap);
      if (mildest.size() > kChainsTried) mildest.pop_back();
    }
  }
  std::vector<Swap> swaps;
  swaps.reserve(mildest.size());
  for (const auto& [after, swap] : mildest) swaps.push_back(swap);
  return swaps;
}

std::optional<Exchange> ExchangeFinder::BestDoubleSwap(Arrangement& arrangement) {
  const int from = arrangement.Busiest();
  const double peak = arrangement.RankLoad(from);
  const double moves = arrangement.moves();
  std::optional<Exchange> best;
  for (const Swap& first : MildestOverloads(arrangement, from)) {
    arrangement.Apply(first);
    std::optional<Exchange> relief;
    for (int to = 0; to < arrangement.ranks(); ++to) {
      // Skip a rank that is too loaded to absorb the overload.
      if (arrangement.RankLoad(first.to) + arrangement.RankLoad(to) >= 2 * peak) continue;
      TrySwapsWith(arrangement, first.to, to, relief);
    }
    if (relief) {
      const Swap second = relief->first;
      arrangement.Apply(second);
      const double gain =
          peak - std::max({arrangement.RankLoad(from), floor_, arrangement.RankLoad(second.from),
                           arrangement.RankLoad(second.to)});
      if (gain > kLoadEpsilon) {
        KeepBetter({first, second, gain - price_ * (arrangement.moves() - moves)}, best);
      }
      arrangement.Apply(second.Reversed());
    }
    arrangement.Apply(first.Reversed());
  }
  if (arrangement.placement().slots_per_rank() > kMaxSlotsForPairs) return best;
  for (int to = 0; to < arrangement.ranks(); ++to) TryPairsWith(arrangement, from, to, best);
  return best;
}

void UndoNeedlessMoves(Arrangement& arrangement) {
  const double peak = arrangement.Peak() + kLoadEpsilon / 16;
  for (int pass = 0; pass < kUndoPasses; ++pass) {
    const double moves = arrangement.moves();
    for (int rank = 0; rank < arrangement.ranks(); ++rank) {
      const std::span<const int> held = arrangement.placement().ExpertsOn(rank);
      // The loop runs over a copy, because a swap reorders the rank's experts.
      for (const int expert : std::vector(held.begin(), held.end())) {
        if (const auto swap = BestReturn(arrangement, expert, rank, peak)) arrangement.Apply(*swap);
      }
    }
    if (arrangement.moves() == moves) return;
  }
}

}  // namespace ballast::placement
