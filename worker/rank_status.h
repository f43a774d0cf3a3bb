#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace ballast {

enum class Phase : uint32_t {
  kStartUp,
  kLoad,
  kData,
  kForward,
  kBackward,
  kReduce,
  kOptimizer,
  kEvaluation,
  kCheckpoint,
  kPlacement,
  kSummary,
};

inline constexpr std::array<std::string_view, 11> kPhaseNames = {
    "start-up",  "load",       "data",       "forward",   "backward", "reduce",
    "optimizer", "evaluation", "checkpoint", "placement", "summary"};

// What a trainer is doing, in a page of memory that it shares with its worker. The worker can thus
// tell where it is stuck or where it died, without a word from it.
struct RankStatus {
  std::atomic<Phase> phase;
  std::atomic<uint64_t> progress;  // Rises with each piece of work.
  std::atomic<uint64_t> pulse;     // Rises for as long as the process runs at all.
  std::atomic<int> waiting;        // Threads that wait for other ranks.
};

// The descriptor under which a trainer finds that page.
inline constexpr int kRankStatusFd = 4;

}  // namespace ballast
