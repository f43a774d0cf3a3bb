#pragma once

#include "worker/rank_status.h"

// Tells the worker, the daemon that started this process, that this rank is not stalled. The
// process has one `RankStatus`, in memory that it shares with the worker. Thread-safe.
namespace ballast::progress {

namespace internal {
inline RankStatus unwatched;
inline RankStatus* status = &unwatched;
}  // namespace internal

// Sends progress to `status` from now on. Call it before any other thread reports progress.
inline void ReportTo(RankStatus& status) { internal::status = &status; }

// Counts a finished unit of work, which restarts the worker's stall timer.
inline void Note() { internal::status->progress.fetch_add(1, std::memory_order_relaxed); }

inline void NotePhase(Phase phase) {
  internal::status->phase.store(phase, std::memory_order_relaxed);
  Note();
}

// While an instance exists, the worker blames a lack of progress on another rank.
class WaitingForPeers {
 public:
  WaitingForPeers() { ++internal::status->waiting; }
  WaitingForPeers(const WaitingForPeers&) = delete;
  WaitingForPeers& operator=(const WaitingForPeers&) = delete;
  ~WaitingForPeers() {
    Note();
    --internal::status->waiting;
  }
};

}  // namespace ballast::progress
