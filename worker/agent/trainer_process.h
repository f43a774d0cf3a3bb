#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "ballast/v1/trainer.pb.h"
#include "common/process/message_socket.h"
#include "common/process/subprocess.h"
#include "worker/agent/status_page.h"

namespace ballast::agent {

// Starts one trainer, watches it to its end, and kills it if it stalls. Thread-safe.
class TrainerProcess {
 public:
  // Its functions are called from several threads.
  struct Listener {
    // The trainer's reports, and what it prints as log events. The last call is always one exit,
    // made once the process is gone.
    std::function<void(v1::TrainerReport)> on_report;
    // Several times a second.
    std::function<void(std::string_view)> on_phase;
  };

  TrainerProcess(std::vector<std::string> command, v1::Assignment assignment, Listener listener);
  ~TrainerProcess();

  void SendRendezvous(const v1::Rendezvous& rendezvous);
  // Has the job stop at its next step and save. One that does not save is killed.
  void Drain();
  // `cause` is then the rank's, unless it had already ended.
  void Kill(v1::RankExit::Cause cause, std::string_view message);
  bool ended() const { return ended_; }

 private:
  // Returns the reading end of the trainer's output.
  absl::StatusOr<FileDescriptor> Launch();
  v1::RankExit Supervise();
  void WatchForStalls(const absl::Notification& gone);

  const std::vector<std::string> command_;
  const v1::Assignment assignment_;
  const Listener listener_;

  absl::Mutex mutex_;
  bool launched_ = false;                // Or failed to.
  std::optional<MessageSocket> socket_;  // These two are set before `launched_` is seen, if ever.
  std::optional<StatusPage> page_;
  std::unique_ptr<Subprocess> process_;  // Only `thread_` changes it, under the mutex.
  std::optional<v1::RankExit> killed_for_ ABSL_GUARDED_BY(mutex_);

  std::atomic<bool> ended_ = false;
  // It starts the process and outlives it, because the system kills a trainer with that thread.
  std::thread thread_;
};

}  // namespace ballast::agent
