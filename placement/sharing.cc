#include "placement/sharing.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace ballast::placement {
namespace {

constexpr double kAcceptableImbalance = 1.01;

std::vector<int64_t> HomeLoads(std::span<const int64_t> tokens, const Placement& placement) {
  std::vector<int64_t> loads(placement.ranks);
  for (int slot = 0; slot < placement.slots(); ++slot) {
    loads[placement.RankOfSlot(slot)] += tokens[placement.expert_in_slot[slot]];
  }
  return loads;
}

int64_t MeanRoundedUp(std::span<const int64_t> loads) {
  const int64_t count = std::ssize(loads);
  return (std::accumulate(loads.begin(), loads.end(), int64_t{0}) + count - 1) / count;
}

// Minimizes the busiest rank's tokens, as a maximum flow by augmenting paths. Tokens of an expert
// can flow from a rank that has some to any other rank that holds that expert.
class MaxFlowBalancer {
 public:
  MaxFlowBalancer(std::vector<std::vector<TokenShare>>& shares, std::vector<int64_t> loads)
      : loads_(std::move(loads)), links_(loads_.size()), limit_(MeanRoundedUp(loads_)) {
    for (std::vector<TokenShare>& holders : shares) {
      if (holders.size() == 1) continue;
      for (TokenShare& holder : holders) links_[holder.rank].push_back({&holder, holders});
    }
  }

  void Balance() {
    for (int rank = 0; std::cmp_less(rank, loads_.size()); ++rank) {
      while (loads_[rank] > limit_) Relieve(rank);
    }
  }

 private:
  struct Link {
    TokenShare* own;
    std::span<TokenShare> holders;
  };
  struct Hop {
    TokenShare* from = nullptr;
    TokenShare* to = nullptr;
  };

  void Relieve(int source) {
    std::vector<Hop> reached_by(loads_.size());
    std::vector<int> reached = {source};
    for (size_t next = 0; next < reached.size(); ++next) {
      for (const Link& link : links_[reached[next]]) {
        if (link.own->tokens == 0) continue;
        for (TokenShare& holder : link.holders) {
          if (holder.rank == source || reached_by[holder.rank].to != nullptr) continue;
          reached_by[holder.rank] = {link.own, &holder};
          if (loads_[holder.rank] < limit_) return Push(source, holder.rank, reached_by);
          reached.push_back(holder.rank);
        }
      }
    }
    // No token can leave these ranks, so one of them has at least their mean under any split.
    std::vector<int64_t> closed(reached.size());
    std::ranges::transform(reached, closed.begin(), [this](int rank) { return loads_[rank]; });
    limit_ = MeanRoundedUp(closed);
  }

  void Push(int source, int sink, const std::vector<Hop>& reached_by) {
    int64_t amount = std::min(loads_[source] - limit_, limit_ - loads_[sink]);
    for (int rank = sink; rank != source; rank = reached_by[rank].from->rank) {
      amount = std::min(amount, reached_by[rank].from->tokens);
    }
    for (int rank = sink; rank != source; rank = reached_by[rank].from->rank) {
      reached_by[rank].from->tokens -= amount;
      reached_by[rank].to->tokens += amount;
    }
    loads_[source] -= amount;
    loads_[sink] += amount;
  }

  std::vector<int64_t> loads_;
  // For each rank, its shares of the experts that have replicas.
  std::vector<std::vector<Link>> links_;
  int64_t limit_;  // A lower bound on the peak under any split.
};

}  // namespace

// This follows Walker's alias method. The lightest rank is filled up to the mean from the busiest,
// even if that takes the busiest below the mean, because its own spare slots can then refill it.
ReplicaMap ChooseReplicas(std::span<const int64_t> tokens, const Placement& placement,
                          int spare_slots) {
  std::vector<int64_t> loads = HomeLoads(tokens, placement);
  std::vector<int64_t> at_home(tokens.begin(), tokens.end());
  const int64_t mean = MeanRoundedUp(loads);
  ReplicaMap replicas(placement.ranks);
  for (;;) {
    const auto busiest = static_cast<int>(std::ranges::max_element(loads) - loads.begin());
    if (static_cast<double>(loads[busiest]) <= kAcceptableImbalance * static_cast<double>(mean)) {
      break;
    }
    const int expert = std::ranges::max(placement.ExpertsOn(busiest), {},
                                        [&at_home](int id) { return at_home[id]; });
    std::optional<int> holder;
    for (int rank = 0; rank < placement.ranks; ++rank) {
      if (rank == busiest || std::ssize(replicas[rank]) == spare_slots ||
          std::ranges::count(replicas[rank], expert) > 0) {
        continue;
      }
      if (!holder || loads[rank] < loads[*holder]) holder = rank;
    }
    if (!holder) break;
    // A rank that is itself above the mean takes only half of its difference from the busiest.
    const int64_t headroom =
        loads[*holder] < mean ? mean - loads[*holder] : (loads[busiest] - loads[*holder]) / 2;
    const int64_t moved = std::min(headroom, at_home[expert]);
    if (moved == 0) break;
    replicas[*holder].push_back(expert);
    at_home[expert] -= moved;
    loads[busiest] -= moved;
    loads[*holder] += moved;
  }
  return replicas;
}

std::vector<std::vector<TokenShare>> ShareTokens(std::span<const int64_t> tokens,
                                                 const Placement& placement,
                                                 const ReplicaMap& replicas) {
  const int own_slots = placement.slots_per_rank();
  std::vector<std::vector<TokenShare>> shares(tokens.size());
  for (int slot = 0; slot < placement.slots(); ++slot) {
    const int expert = placement.expert_in_slot[slot];
    shares[expert].push_back({placement.RankOfSlot(slot), slot % own_slots, tokens[expert]});
  }
  if (replicas.empty()) return shares;
  for (int rank = 0; rank < placement.ranks; ++rank) {
    int slot = own_slots;
    for (const int expert : replicas[rank]) shares[expert].push_back({rank, slot++, 0});
  }
  MaxFlowBalancer(shares, HomeLoads(tokens, placement)).Balance();
  return shares;
}

std::vector<std::vector<int64_t>> SplitBySource(std::span<const TokenShare> shares,
                                                std::vector<int64_t> tokens_by_source) {
  std::vector split(shares.size(), std::vector<int64_t>(tokens_by_source.size()));
  std::vector<int64_t> wanted(shares.size());
  const auto take = [&](size_t share, size_t source) {
    const int64_t count = std::min(wanted[share], tokens_by_source[source]);
    split[share][source] += count;
    wanted[share] -= count;
    tokens_by_source[source] -= count;
  };
  for (size_t share = 0; share < shares.size(); ++share) {
    wanted[share] = shares[share].tokens;
    take(share, shares[share].rank);
  }
  for (size_t share = 0; share < shares.size(); ++share) {
    for (size_t source = 0; source < tokens_by_source.size(); ++source) take(share, source);
  }
  return split;
}

}  // namespace ballast::placement
