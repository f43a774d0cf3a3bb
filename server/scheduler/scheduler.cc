#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::server {
namespace {

int RanksThatFit(const Offer& offer, const Demand& demand) {
  const int64_t bytes = demand.bytes_per_rank;
  int64_t by_memory = bytes > 0 ? offer.free.bytes / bytes : offer.free.slots;
  if (demand.device == Device::kCuda) {
    by_memory = offer.gpu_bytes >= std::max<int64_t>(1, bytes) ? offer.free.slots : 0;
  }
  return static_cast<int>(std::max<int64_t>(0, std::min<int64_t>(offer.free.slots, by_memory)));
}

int64_t Sum(const std::vector<int>& rooms) {
  return std::accumulate(rooms.begin(), rooms.end(), int64_t{0});
}

std::string MissingGpus(const Demand& demand, const Room& idle, const Room& free) {
  const int ranks = demand.ranks;
  if (const int64_t all = idle.slots(); all < ranks) {
    return absl::StrFormat(
        "Lacks %s: it needs %d, and %s. Start workers that have GPUs, or run the job with --device "
        "cpu.",
        Plural(ranks - all, "GPU"), ranks,
        all == 0 ? "no worker has one" : absl::StrFormat("the workers have %d", all));
  }
  if (free.slots() < ranks) {
    return absl::StrFormat("Waits for a free GPU: it needs %d, and other jobs leave %d.", ranks,
                           free.slots());
  }
  if (free.Holds(demand)) return "";
  return absl::StrFormat("Waits for larger GPUs that other jobs hold: it needs %s on each.",
                         FormatBytes(demand.bytes_per_rank));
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

Room::Room(std::span<const Offer> offers, Capacity Offer::* which, Of of) {
  for (const Offer& offer : offers) {
    const Capacity& capacity = offer.*which;
    if (capacity.slots <= 0 || of == (offer.gpu_bytes > 0 ? Of::kCpuWorkers : Of::kGpus)) continue;
    slots_ += capacity.slots;
    const int64_t bytes = of == Of::kGpus ? offer.gpu_bytes : std::max<int64_t>(0, capacity.bytes);
    next_splits_.push_back({.worker = {capacity.slots, bytes}, .is_shared = of != Of::kGpus});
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

Rooms::Rooms(std::span<const Offer> offers, Capacity Offer::* which)
    : hosts(offers, which),
      cpu_workers(offers, which, Room::Of::kCpuWorkers),
      gpus(offers, which, Room::Of::kGpus) {}

Demand Settle(Demand demand, const Rooms& idle) {
  if (demand.device == Device::kEither) {
    demand.device = idle.gpus.Holds(demand) ? Device::kCuda : Device::kCpu;
  }
  return demand;
}

std::vector<int> PlaceGang(const Demand& demand, std::span<const Offer> offers) {
  std::vector<int> on_cpu_workers(offers.size());
  std::vector<int> on_gpu_workers(offers.size());
  for (size_t i = 0; i < offers.size(); ++i) {
    (offers[i].gpu_bytes > 0 ? on_gpu_workers : on_cpu_workers)[i] =
        RanksThatFit(offers[i], demand);
  }
  const int64_t cpu_room = Sum(on_cpu_workers);
  if (cpu_room + Sum(on_gpu_workers) < demand.ranks) return {};
  const bool uses_cpu_workers = cpu_room > 0;
  const bool uses_gpu_workers = cpu_room < demand.ranks;
  std::vector<int> workers;
  // Each size divides the one before, so its runs stay aligned and cost the smaller ones no room.
  for (const int run : {std::lcm(demand.tensor_ranks, demand.expert_ranks), demand.tensor_ranks,
                        std::gcd(demand.tensor_ranks, demand.expert_ranks), 1}) {
    if (uses_cpu_workers) PlaceRuns(run, demand.ranks, on_cpu_workers, workers);
    if (uses_gpu_workers) PlaceRuns(run, demand.ranks, on_gpu_workers, workers);
  }
  return workers;
}

std::string MissingRoom(const Demand& demand, const Room& idle, const Room& free) {
  if (demand.device == Device::kCuda) return MissingGpus(demand, idle, free);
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
