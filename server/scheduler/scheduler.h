#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

// The scheduling policy. It sees only what it is given.
namespace ballast::server {

// Orders the queue: higher priority first, then the older job.
struct QueuePlace {
  int priority = 0;
  int64_t number = 0;

  bool operator<(const QueuePlace& other) const {
    return std::tie(other.priority, number) < std::tie(priority, other.number);
  }
};

struct Capacity {
  int slots = 0;
  int64_t bytes = 0;  // Shared by the slots.
};

// What one worker could give to a job.
struct Offer {
  Capacity all;
  Capacity free;
  int64_t gpu_bytes = 0;  // Of the GPU that each slot has to itself; 0 for a CPU worker.
};

enum class Device { kCpu, kCuda, kEither };

struct Demand {
  int ranks = 0;
  int64_t bytes_per_rank = 0;  // Of its GPU under `kCuda`, and of its worker's memory otherwise.
  // The sizes of the groups, each a run of adjacent ranks, that talk within every layer.
  int tensor_ranks = 1;
  int expert_ranks = 1;
  Device device = Device::kCpu;
};

// What some workers can hold together. After the first time, an answer takes no longer for more
// workers. Not thread-safe.
class Room {
 public:
  enum class Of { kAllHosts, kCpuWorkers, kGpus };

  Room() = default;
  Room(std::span<const Offer> offers, Capacity Offer::* which, Of of = Of::kAllHosts);

  int64_t slots() const { return slots_; }
  // The most memory that each of so many ranks could have; 0 if slots are lacking.
  int64_t MostBytesPerRank(int ranks) const;
  bool Holds(const Demand& demand) const {
    return demand.ranks <= slots_ && demand.bytes_per_rank <= MostBytesPerRank(demand.ranks);
  }

 private:
  // A worker's memory, split between so many ranks.
  struct Split {
    Capacity worker;
    int ranks = 1;
    bool is_shared = true;  // A GPU's memory is not.

    int64_t share() const { return is_shared ? worker.bytes / ranks : worker.bytes; }
  };

  int64_t slots_ = 0;
  // Each further rank goes where its share is largest. These are the shares so far, which fall,
  // and a heap of each worker's next split.
  mutable std::vector<int64_t> shares_;
  mutable std::vector<Split> next_splits_;
};

// The room that the same workers have for each kind of job.
struct Rooms {
  Rooms() = default;
  Rooms(std::span<const Offer> offers, Capacity Offer::* which);

  // `demand` has been settled.
  const Room& For(const Demand& demand) const {
    return demand.device == Device::kCuda ? gpus : hosts;
  }

  Room hosts;  // A CPU job may run on any worker.
  Room cpu_workers;
  Room gpus;
};

// A job that may use either device takes the GPUs if they could hold it when idle.
Demand Settle(Demand demand, const Rooms& idle);

// For each rank of a settled demand, the index of its worker's offer; empty unless every rank gets
// a slot and its memory. A CPU job keeps off the GPU workers if the others have room for it. A job
// keeps as many tensor groups as it can on one worker each, and then expert groups. Within that it
// fills CPU workers first, and uses as few workers as it can, and of those the fullest.
std::vector<int> PlaceGang(const Demand& demand, std::span<const Offer> offers);

// Why `PlaceGang` fails, in words; empty if it does not. The rooms are those for its device.
std::string MissingRoom(const Demand& demand, const Room& idle, const Room& free);

}  // namespace ballast::server
