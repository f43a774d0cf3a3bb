#include "common/signals.h"

#include <pthread.h>

#include <csignal>
#include <utility>

namespace ballast {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // nohup ignores SIGHUP, and a blocked signal is delivered even if it is ignored.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

void WaitForStopSignal() {
  const sigset_t signals = StopSignals();
  int number = 0;
  sigwait(&signals, &number);
}

StopSignalWatcher::StopSignalWatcher(std::function<void()> on_signal)
    : thread_([this, on_signal = std::move(on_signal)] {
        for (WaitForStopSignal(); !closing_; WaitForStopSignal()) on_signal();
      }) {}

StopSignalWatcher::~StopSignalWatcher() {
  closing_ = true;
  pthread_kill(thread_.native_handle(), SIGINT);
  thread_.join();
}

}  // namespace ballast
