#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

// The scheduling policy, as pure functions.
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
};

struct Demand {
  int ranks = 0;
  int64_t bytes_per_rank = 0;
};

// For each rank, the index of its worker's offer; empty unless every rank gets a slot and its
// memory. It uses as few workers as it can, and of those the fullest. Adjacent ranks share a
// worker, so expert groups tend to.
std::vector<int> PlaceGang(const Demand& demand, std::span<const Offer> offers);

// Whether the job would fit if nothing else ran. One that would holds up those behind it, so that
// small jobs cannot starve it; one that would not is passed over.
bool FitsWhenIdle(const Demand& demand, std::span<const Offer> offers);

// The most memory that each of so many ranks could have if nothing else ran; 0 if slots are
// lacking.
int64_t MostBytesPerRank(int ranks, std::span<const Offer> offers);

// Why `PlaceGang` fails, in words; empty if it does not.
std::string MissingRoom(const Demand& demand, std::span<const Offer> offers);

}  // namespace ballast::server
