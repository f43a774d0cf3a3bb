#include "server/scheduler.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::server {
namespace {

int Room(const Capacity& capacity, int64_t bytes_per_rank) {
  const int64_t by_memory = bytes_per_rank > 0 ? capacity.bytes / bytes_per_rank : capacity.slots;
  return static_cast<int>(std::max<int64_t>(0, std::min<int64_t>(capacity.slots, by_memory)));
}

int64_t TotalRoom(std::span<const Offer> offers, Capacity Offer::* which, int64_t bytes_per_rank) {
  int64_t total = 0;
  for (const Offer& offer : offers) total += Room(offer.*which, bytes_per_rank);
  return total;
}

}  // namespace

std::vector<int> PlaceGang(const Demand& demand, std::span<const Offer> offers) {
  if (TotalRoom(offers, &Offer::free, demand.bytes_per_rank) < demand.ranks) return {};
  const auto room = [&](int index) { return Room(offers[index].free, demand.bytes_per_rank); };
  std::vector<int> rising(offers.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::ranges::stable_sort(rising, {}, room);

  std::vector<int> workers;
  for (int left = demand.ranks; left > 0;) {
    // The smallest offer that takes all the rest, or else the largest.
    auto chosen = std::ranges::lower_bound(rising, left, {}, room);
    if (chosen == rising.end()) --chosen;
    const int taken = std::min(left, room(*chosen));
    workers.insert(workers.end(), taken, *chosen);
    rising.erase(chosen);
    left -= taken;
  }
  return workers;
}

bool FitsWhenIdle(const Demand& demand, std::span<const Offer> offers) {
  return TotalRoom(offers, &Offer::all, demand.bytes_per_rank) >= demand.ranks;
}

int64_t MostBytesPerRank(int ranks, std::span<const Offer> offers) {
  int64_t enough = 0;
  for (int64_t step = int64_t{1} << 60; step > 0; step /= 2) {
    if (FitsWhenIdle({ranks, enough + step}, offers)) enough += step;
  }
  return enough;
}

std::string MissingRoom(const Demand& demand, std::span<const Offer> offers) {
  const int ranks = demand.ranks;
  if (const int64_t all = TotalRoom(offers, &Offer::all, 0); all < ranks) {
    return absl::StrFormat("Lacks %s: it needs %d, and the workers have %d. Start more workers.",
                           Plural(ranks - all, "slot"), ranks, all);
  }
  if (const int64_t free = TotalRoom(offers, &Offer::free, 0); free < ranks) {
    return absl::StrFormat("Waits for a free slot: it needs %d, and other jobs leave %d.", ranks,
                           free);
  }
  if (TotalRoom(offers, &Offer::free, demand.bytes_per_rank) >= ranks) return "";
  return absl::StrFormat("Waits for memory that other jobs hold: it needs %s for each rank.",
                         FormatBytes(demand.bytes_per_rank));
}

}  // namespace ballast::server
