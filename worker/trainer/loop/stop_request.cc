#include "worker/trainer/loop/stop_request.h"

#include <unistd.h>

#include <thread>
#include <utility>

#include "common/system/signals.h"

namespace ballast::trainer {

StopRequest::StopRequest(std::function<void()> stop_now) {
  std::thread([this, stop_now = std::move(stop_now)] {
    WaitForStopSignal();
    if (State expected = State::kImmediate;
        state_.compare_exchange_strong(expected, State::kExiting)) {
      stop_now();
    }
    state_ = State::kAsked;
  }).detach();
}

void StopRequest::Defer() {
  State expected = State::kImmediate;
  if (state_.compare_exchange_strong(expected, State::kDeferred)) return;
  while (expected == State::kExiting) pause();
}

}  // namespace ballast::trainer
