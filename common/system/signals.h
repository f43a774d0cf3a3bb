#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace ballast {

// Holds back SIGINT, SIGTERM and SIGHUP for the two waiters below, and ignores SIGPIPE.
// Call it before any thread starts: threads inherit the mask.
void BlockStopSignals();

// Returns the signal's number.
int WaitForStopSignal();

// Whether a Ctrl-C is waiting for one of those.
bool InterruptIsPending();

// Calls `on_signal` on a thread of its own for each stop signal that arrives while it lives.
class StopSignalWatcher {
 public:
  explicit StopSignalWatcher(std::function<void(int)> on_signal);
  ~StopSignalWatcher();

 private:
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

}  // namespace ballast
