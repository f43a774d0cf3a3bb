#include "placement/arrangement.h"

#include <algorithm>
#include <utility>

namespace ballast::placement {

MoveCosts::MoveCosts(const Placement& origin, int experts, std::span<const int> host_of_rank)
    : experts_(experts), halves_(experts_ * origin.ranks, 2) {
  // On a single host no move is nearer than another, and each costs the full price.
  const bool several_hosts = std::ssize(host_of_rank) == origin.ranks &&
                             std::ranges::count(host_of_rank, host_of_rank.front()) < origin.ranks;
  for (int rank = 0; rank < origin.ranks; ++rank) {
    const std::span<uint8_t> row = std::span(halves_).subspan(rank * experts_, experts_);
    for (int source = 0; several_hosts && source < origin.ranks; ++source) {
      if (host_of_rank[source] != host_of_rank[rank]) continue;
      for (const int expert : origin.ExpertsOn(source)) row[expert] = 1;
    }
    for (const int expert : origin.ExpertsOn(rank)) row[expert] = 0;
  }
}

double MoveCosts::Of(const Placement& placement) const {
  double moves = 0;
  for (int rank = 0; rank < placement.ranks; ++rank) {
    for (const int expert : placement.ExpertsOn(rank)) moves += Of(expert, rank);
  }
  return moves;
}

Arrangement::Arrangement(Loads loads, Placement start, const MoveCosts& costs)
    : placement_(std::move(start)),
      costs_(&costs),
      replica_load_(ReplicaLoads(loads, ReplicaCounts(placement_, std::ssize(loads)))),
      rank_load_(placement_.ranks),
      holds_(loads.size() * placement_.ranks),
      moves_(costs.Of(placement_)) {
  for (int rank = 0; rank < ranks(); ++rank) {
    std::ranges::sort(SlotsOf(rank), [this](int a, int b) { return IsLighter(a, b); });
    for (const int expert : SlotsOf(rank)) holds_[Cell(expert, rank)] = true;
    RecomputeRankLoad(rank);
  }
}

int Arrangement::Busiest() const {
  return static_cast<int>(std::ranges::max_element(rank_load_) - rank_load_.begin());
}

int Arrangement::Lightest() const {
  return static_cast<int>(std::ranges::min_element(rank_load_) - rank_load_.begin());
}

void Arrangement::Apply(const Swap& swap) {
  moves_ += MovesAddedBy(swap);
  Replace(swap.from, swap.leaving, swap.arriving);
  Replace(swap.to, swap.arriving, swap.leaving);
}

bool Arrangement::IsLighter(int first, int second) const {
  return std::pair(replica_load_[first], first) < std::pair(replica_load_[second], second);
}

std::span<int> Arrangement::SlotsOf(int rank) {
  const size_t count = placement_.slots_per_rank();
  return std::span(placement_.expert_in_slot).subspan(rank * count, count);
}

void Arrangement::Replace(int rank, int leaving, int arriving) {
  const std::span<int> slots = SlotsOf(rank);
  size_t at = std::ranges::find(slots, leaving) - slots.begin();
  for (; at > 0 && IsLighter(arriving, slots[at - 1]); --at) slots[at] = slots[at - 1];
  for (; at + 1 < slots.size() && IsLighter(slots[at + 1], arriving); ++at) {
    slots[at] = slots[at + 1];
  }
  slots[at] = arriving;
  holds_[Cell(leaving, rank)] = false;
  holds_[Cell(arriving, rank)] = true;
  RecomputeRankLoad(rank);
}

// The load is summed from scratch, so that its rounding does not depend on the earlier swaps.
void Arrangement::RecomputeRankLoad(int rank) {
  double total = 0;
  for (const int expert : SlotsOf(rank)) total += replica_load_[expert];
  rank_load_[rank] = total;
}

}  // namespace ballast::placement
