#include "server/scheduler.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::server {
namespace {

int64_t Total(std::span<const Offer> offers, int Offer::* slots) {
  int64_t total = 0;
  for (const Offer& offer : offers) total += offer.*slots;
  return total;
}

}  // namespace

std::vector<int> PlaceGang(int ranks, std::span<const Offer> offers) {
  if (Total(offers, &Offer::free_slots) < ranks) return {};
  const auto free_slots = [offers](int index) { return offers[index].free_slots; };
  std::vector<int> rising(offers.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::ranges::stable_sort(rising, {}, free_slots);

  std::vector<int> workers;
  for (int left = ranks; left > 0;) {
    // The smallest offer that takes all the rest, or else the largest.
    auto chosen = std::ranges::lower_bound(rising, left, {}, free_slots);
    if (chosen == rising.end()) --chosen;
    const int taken = std::min(left, free_slots(*chosen));
    workers.insert(workers.end(), taken, *chosen);
    rising.erase(chosen);
    left -= taken;
  }
  return workers;
}

bool FitsWhenIdle(int ranks, std::span<const Offer> offers) {
  return Total(offers, &Offer::slots) >= ranks;
}

std::string MissingSlots(int ranks, std::span<const Offer> offers) {
  if (const int64_t all = Total(offers, &Offer::slots); all < ranks) {
    return absl::StrFormat("Lacks %s: it needs %d, and the workers have %d. Start more workers.",
                           Plural(ranks - all, "slot"), ranks, all);
  }
  const int64_t free = Total(offers, &Offer::free_slots);
  if (free >= ranks) return "";
  return absl::StrFormat("Waits for a free slot: it needs %d, and other jobs leave %d.", ranks,
                         free);
}

}  // namespace ballast::server
