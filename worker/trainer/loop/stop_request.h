#pragma once

#include <atomic>
#include <functional>

namespace ballast::trainer {

// Receives the SIGTERM that asks a rank to stop. `BlockStopSignals` must have been called, and the
// object must last as long as the process.
class StopRequest {
 public:
  // Until `Defer` is called the rank has nothing to save, and the signal calls `stop_now`, which
  // ends the process.
  explicit StopRequest(std::function<void()> stop_now);

  // From now on the signal only sets `asked`, so that all ranks can stop at one step and save it.
  void Defer();
  bool asked() const { return state_ == State::kAsked; }

 private:
  enum class State { kImmediate, kExiting, kDeferred, kAsked };

  std::atomic<State> state_ = State::kImmediate;
};

}  // namespace ballast::trainer
