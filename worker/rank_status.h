#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace ballast {

// The part of its work that a trainer is in. An error names it, as in "stalled in backward".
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

// The phases' names, indexed by `Phase`.
inline constexpr std::array<std::string_view, 11> kPhaseNames = {
    "start-up",  "load",       "data",       "forward",   "backward", "reduce",
    "optimizer", "evaluation", "checkpoint", "placement", "summary"};

// What a trainer is doing, in memory that it shares with its worker. The worker can thus tell where
// a trainer hangs or where it died, even if the trainer can no longer send a message.
struct RankStatus {
  std::atomic<Phase> phase;
  // The trainer increments this whenever it finishes a unit of work.
  std::atomic<uint64_t> progress;
  // A background thread increments this on a timer, so it stops only if the process is frozen.
  std::atomic<uint64_t> pulse;
  // The number of threads that are waiting for other ranks.
  std::atomic<int> waiting;
};

// The file descriptor through which a trainer maps its `RankStatus`.
inline constexpr int kRankStatusFd = 4;

}  // namespace ballast
