#include "server/scheduler.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::server {
namespace {

int RanksThatFit(const Capacity& capacity, int64_t bytes_per_rank) {
  const int64_t by_memory = bytes_per_rank > 0 ? capacity.bytes / bytes_per_rank : capacity.slots;
  return static_cast<int>(std::max<int64_t>(0, std::min<int64_t>(capacity.slots, by_memory)));
}

// Adds whole runs of ranks to `workers`, up to `ranks` in all, for as long as `rooms` hold them.
void PlaceRuns(int run, int ranks, std::vector<int>& rooms, std::vector<int>& workers) {
  int left = ranks - static_cast<int>(workers.size());
  if (left == 0) return;
  const auto room = [&](int index) { return rooms[index]; };
  std::vector<int> rising(rooms.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::ranges::stable_sort(rising, {}, room);
  while (left > 0 && !rising.empty() && room(rising.back()) >= run) {
    // The smallest offer that takes all the rest, or else the largest.
    auto chosen = std::ranges::lower_bound(rising, left, {}, room);
    if (chosen == rising.end()) --chosen;
    const int taken = std::min(left, room(*chosen) / run * run);
    workers.insert(workers.end(), taken, *chosen);
    rooms[*chosen] -= taken;
    rising.erase(chosen);
    left -= taken;
  }
}

}  // namespace

Room::Room(std::span<const Offer> offers, Capacity Offer::* which) {
  for (const Offer& offer : offers) {
    const Capacity& capacity = offer.*which;
    if (capacity.slots <= 0) continue;
    slots_ += capacity.slots;
    next_splits_.push_back({{capacity.slots, std::max<int64_t>(0, capacity.bytes)}});
  }
  std::ranges::make_heap(next_splits_, {}, &Split::share);
}

int64_t Room::MostBytesPerRank(int ranks) const {
  if (ranks < 1 || ranks > slots_) return 0;
  while (std::ssize(shares_) < ranks) {
    std::ranges::pop_heap(next_splits_, {}, &Split::share);
    Split& best = next_splits_.back();
    shares_.push_back(best.share());
    if (best.ranks == best.worker.slots) {
      next_splits_.pop_back();
    } else {
      ++best.ranks;
      std::ranges::push_heap(next_splits_, {}, &Split::share);
    }
  }
  return shares_[ranks - 1];
}

std::vector<int> PlaceGang(const Demand& demand, std::span<const Offer> offers) {
  std::vector<int> rooms;
  rooms.reserve(offers.size());
  for (const Offer& offer : offers)
    rooms.push_back(RanksThatFit(offer.free, demand.bytes_per_rank));
  if (std::accumulate(rooms.begin(), rooms.end(), int64_t{0}) < demand.ranks) return {};
  std::vector<int> workers;
  // Each size divides the one before, so its runs stay aligned and cost the smaller ones no room.
  for (const int run : {std::lcm(demand.tensor_ranks, demand.expert_ranks), demand.tensor_ranks,
                        std::gcd(demand.tensor_ranks, demand.expert_ranks), 1}) {
    PlaceRuns(run, demand.ranks, rooms, workers);
  }
  return workers;
}

std::string MissingRoom(const Demand& demand, const Room& idle, const Room& free) {
  const int ranks = demand.ranks;
  if (const int64_t all = idle.slots(); all < ranks) {
    return absl::StrFormat("Lacks %s: it needs %d, and the workers have %d. Start more workers.",
                           Plural(ranks - all, "slot"), ranks, all);
  }
  if (free.slots() < ranks) {
    return absl::StrFormat("Waits for a free slot: it needs %d, and other jobs leave %d.", ranks,
                           free.slots());
  }
  if (free.Holds(demand)) return "";
  return absl::StrFormat("Waits for memory that other jobs hold: it needs %s for each rank.",
                         FormatBytes(demand.bytes_per_rank));
}

}  // namespace ballast::server
