#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "ballast/v1/trainer.pb.h"
#include "common/message_socket.h"
#include "common/subprocess.h"

namespace ballast::agent {

// Starts one trainer and watches it to its end. Thread-safe.
class TrainerProcess {
 public:
  // Gets the trainer's reports, and what it prints as log events, from two threads. The last call
  // is always one exit, made once the process is gone.
  using Listener = std::function<void(v1::TrainerReport)>;

  TrainerProcess(std::string program, v1::Assignment assignment, Listener listener);
  ~TrainerProcess();

  void SendRendezvous(const v1::Rendezvous& rendezvous);
  void Stop();
  bool ended() const { return ended_; }

 private:
  // Returns the reading end of the trainer's output.
  absl::StatusOr<FileDescriptor> Launch();
  v1::RankExit Supervise();

  const std::string program_;
  const v1::Assignment assignment_;
  const Listener listener_;

  absl::Mutex mutex_;
  bool launched_ = false;                // Or failed to.
  std::optional<MessageSocket> socket_;  // Set before `launched_` is seen, if ever.
  std::unique_ptr<Subprocess> process_;  // Only `thread_` changes it, under the mutex.
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;

  std::atomic<bool> ended_ = false;
  // It starts the process and outlives it, because the system kills a trainer with that thread.
  std::thread thread_;
};

}  // namespace ballast::agent
