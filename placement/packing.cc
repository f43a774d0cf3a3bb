#include "placement/packing.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>
#include <utility>

namespace ballast::placement {
namespace {

constexpr int kNone = -1;

std::vector<int> HeaviestFirst(Loads loads) {
  std::vector<int> order(loads.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order,
                    [&](int a, int b) { return std::pair(loads[b], a) < std::pair(loads[a], b); });
  return order;
}

// The bins of the packing, one for each rank.
class Bins {
 public:
  Bins(Loads replica_load, int ranks, int slots_per_rank)
      : replica_load_(replica_load), capacity_(slots_per_rank), experts_(ranks), load_(ranks) {
    for (std::vector<int>& experts : experts_) experts.reserve(capacity_);
  }

  double Peak() const { return std::ranges::max(load_); }

  void Add(int expert, int rank) {
    experts_[rank].push_back(expert);
    load_[rank] += replica_load_[expert];
  }

  // Returns the lightest rank that has a free slot and does not hold `without`, or `kNone`.
  int LightestOpen(int without = kNone) const {
    int best = kNone;
    for (int rank = 0; rank < std::ssize(load_); ++rank) {
      if (experts_[rank].size() == capacity_) continue;
      if (best != kNone && load_[rank] >= load_[best]) continue;
      if (without == kNone || !Holds(rank, without)) best = rank;
    }
    return best;
  }

  void AddWhereMissing(int expert) {
    const int rank = LightestOpen(expert);
    Add(expert, rank != kNone ? rank : FreeSlotFor(expert));
  }

  void RemoveFromBusiest(int expert) {
    int best = kNone;
    for (int rank = 0; rank < std::ssize(load_); ++rank) {
      if ((best == kNone || load_[rank] > load_[best]) && Holds(rank, expert)) best = rank;
    }
    Remove(expert, best);
  }

  Placement ToPlacement() const {
    Placement placement{static_cast<int>(experts_.size()), {}};
    for (const std::vector<int>& experts : experts_) {
      placement.expert_in_slot.insert(placement.expert_in_slot.end(), experts.begin(),
                                      experts.end());
    }
    return placement;
  }

 private:
  bool Holds(int rank, int expert) const {
    return std::ranges::find(experts_[rank], expert) != experts_[rank].end();
  }

  void Remove(int expert, int rank) {
    std::erase(experts_[rank], expert);
    load_[rank] -= replica_load_[expert];
  }

  // Frees a slot on a rank that lacks `expert`, and returns that rank. Every rank with a free slot
  // holds `expert` already, so a rank that lacks it is full. That rank has more experts than an
  // open one, and can therefore pass one of them on.
  int FreeSlotFor(int expert) {
    const int open = LightestOpen();
    int full = 0;
    while (Holds(full, expert)) ++full;
    const int passed = *std::ranges::find_if(experts_[full].rbegin(), experts_[full].rend(),
                                             [&](int other) { return !Holds(open, other); });
    Remove(passed, full);
    Add(passed, open);
    return full;
  }

  Loads replica_load_;
  size_t capacity_;
  std::vector<std::vector<int>> experts_;
  std::vector<double> load_;
};

}  // namespace

std::vector<int> AllocateReplicas(Loads loads, int slots, int max_replicas) {
  std::vector<int> replicas(loads.size(), 1);
  if (slots == std::ssize(loads)) return replicas;
  // The ids are negated, so that the lowest id wins a tie.
  std::priority_queue<std::pair<double, int>> waiting;
  for (int expert = 0; expert < std::ssize(loads); ++expert) {
    waiting.emplace(loads[expert], -expert);
  }
  for (auto slot = std::ssize(loads); slot < slots; ++slot) {
    const int expert = -waiting.top().second;
    waiting.pop();
    if (++replicas[expert] < max_replicas)
      waiting.emplace(loads[expert] / replicas[expert], -expert);
  }
  return replicas;
}

double GreedyPeak(Loads loads, int ranks, int slots) {
  const std::vector<int> replicas = AllocateReplicas(loads, slots, slots);
  const std::vector<double> replica_load = ReplicaLoads(loads, replicas);
  Bins bins(replica_load, ranks, slots / ranks);
  for (const int expert : HeaviestFirst(replica_load)) {
    for (int replica = 0; replica < replicas[expert]; ++replica)
      bins.Add(expert, bins.LightestOpen());
  }
  return bins.Peak();
}

Placement Pack(Loads loads, std::span<const int> replicas, const Placement& kept) {
  const std::vector<double> replica_load = ReplicaLoads(loads, replicas);
  Bins bins(replica_load, kept.ranks,
            std::accumulate(replicas.begin(), replicas.end(), 0) / kept.ranks);
  for (int rank = 0; rank < kept.ranks; ++rank) {
    for (const int expert : kept.ExpertsOn(rank)) bins.Add(expert, rank);
  }
  const std::vector<int> order = HeaviestFirst(replica_load);
  std::vector<int> placed = ReplicaCounts(kept, std::ssize(loads));
  for (const int expert : order) {
    for (; placed[expert] > replicas[expert]; --placed[expert]) bins.RemoveFromBusiest(expert);
  }
  for (const int expert : order) {
    for (; placed[expert] < replicas[expert]; ++placed[expert]) bins.AddWhereMissing(expert);
  }
  return bins.ToPlacement();
}

Placement MatchRanks(const Placement& packed, const Placement& current, int experts) {
  std::vector<std::vector<int>> holders(experts);
  for (int rank = 0; rank < current.ranks; ++rank) {
    for (const int expert : current.ExpertsOn(rank)) holders[expert].push_back(rank);
  }
  // Each entry is (-experts in common, bin, rank), so that sorting puts the best matches first.
  std::vector<std::tuple<int, int, int>> pairs;
  for (int bin = 0; bin < packed.ranks; ++bin) {
    std::vector<int> common(current.ranks);
    for (const int expert : packed.ExpertsOn(bin)) {
      for (const int rank : holders[expert]) ++common[rank];
    }
    for (int rank = 0; rank < current.ranks; ++rank) {
      if (common[rank] > 0) pairs.emplace_back(-common[rank], bin, rank);
    }
  }
  std::ranges::sort(pairs);

  std::vector<int> bin_of_rank(current.ranks, kNone);
  std::vector<bool> taken(packed.ranks);
  for (const auto& [common, bin, rank] : pairs) {
    if (taken[bin] || bin_of_rank[rank] != kNone) continue;
    taken[bin] = true;
    bin_of_rank[rank] = bin;
  }
  Placement matched{packed.ranks, {}};
  int unmatched = 0;
  for (int bin : bin_of_rank) {
    if (bin == kNone) {
      while (taken[unmatched]) ++unmatched;
      bin = unmatched++;
    }
    for (const int expert : packed.ExpertsOn(bin)) matched.expert_in_slot.push_back(expert);
  }
  return matched;
}

Placement KeepSlots(const Placement& planned, const Placement& current, int experts) {
  Placement ordered{planned.ranks, {}};
  std::vector<bool> unassigned(experts);
  for (int rank = 0; rank < planned.ranks; ++rank) {
    for (const int expert : planned.ExpertsOn(rank)) unassigned[expert] = true;
    std::vector<int> slots(planned.slots_per_rank(), kNone);
    const std::span<const int> before = current.ExpertsOn(rank);
    for (size_t slot = 0; slot < before.size(); ++slot) {
      if (unassigned[before[slot]]) slots[slot] = before[slot];
      unassigned[before[slot]] = false;
    }
    auto vacant = slots.begin();
    for (const int expert : planned.ExpertsOn(rank)) {
      if (!unassigned[expert]) continue;
      while (*vacant != kNone) ++vacant;
      *vacant = expert;
      unassigned[expert] = false;
    }
    ordered.expert_in_slot.insert(ordered.expert_in_slot.end(), slots.begin(), slots.end());
  }
  return ordered;
}

}  // namespace ballast::placement
