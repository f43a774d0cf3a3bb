#pragma once

#include <atomic>
#include <functional>

namespace ballast::trainer {

// SIGTERM asks a rank to stop. It needs `BlockStopSignals`, and lasts as long as the process.
class StopRequest {
 public:
  // `stop_now` ends the process, for as long as it has nothing to save.
  explicit StopRequest(std::function<void()> stop_now);

  // From here on, a request waits for all ranks to agree on a step and save it.
  void Defer();
  bool asked() const { return state_ == State::kAsked; }

 private:
  enum class State { kImmediate, kExiting, kDeferred, kAsked };

  std::atomic<State> state_ = State::kImmediate;
};

}  // namespace ballast::trainer
