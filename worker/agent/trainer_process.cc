#include "worker/agent/trainer_process.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "plan/read.h"
#include "protocol/log_line.h"
#include "worker/agent/stall_watch.h"

namespace ballast::agent {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(100);

v1::RankExit ExitOf(v1::RankExit::Cause cause, std::string_view message) {
  v1::RankExit exit;
  exit.set_cause(cause);
  exit.set_message(message);
  return exit;
}

// Of a trainer that said nothing. SIGTERM kills one that has not yet begun to listen for it.
v1::RankExit ExitByItself(const std::string& how) {
  if (absl::StrContains(how, "SIGTERM"))
    return ExitOf(v1::RankExit::CAUSE_DRAINED, "It got SIGTERM.");
  return ExitOf(
      v1::RankExit::CAUSE_CRASHED,
      absl::StrCat("Its trainer ", how,
                   absl::StrContains(how, "SIGKILL") ? ", perhaps for lack of memory." : "."));
}

}  // namespace

TrainerProcess::TrainerProcess(std::vector<std::string> command, v1::Assignment assignment,
                               Listener listener)
    : command_(std::move(command)),
      assignment_(std::move(assignment)),
      listener_(std::move(listener)),
      thread_([this] {
        v1::TrainerReport report;
        *report.mutable_exit() = Supervise();
        listener_.on_report(std::move(report));
        ended_ = true;
      }) {
  const absl::MutexLock lock(mutex_, absl::Condition(&launched_));
}

TrainerProcess::~TrainerProcess() {
  Kill(v1::RankExit::CAUSE_STOPPED, "It was stopped.");
  thread_.join();
}

void TrainerProcess::SendRendezvous(const v1::Rendezvous& rendezvous) {
  v1::TrainerCommand command;
  *command.mutable_rendezvous() = rendezvous;
  if (socket_) socket_->Send(command);
}

void TrainerProcess::Drain() {
  if (!HasPatch(assignment_.plan(), v1::Patch::kCheckpointWriter)) {
    Kill(v1::RankExit::CAUSE_DRAINED, "It had nothing to save.");
    return;
  }
  const absl::MutexLock lock(mutex_);
  if (process_ != nullptr) process_->Signal(SIGTERM);
}

void TrainerProcess::Kill(v1::RankExit::Cause cause, std::string_view message) {
  const absl::MutexLock lock(mutex_);
  // A trainer that was already dead did not die of this.
  if (process_ != nullptr && process_->Signal(SIGKILL) && !killed_for_) {
    killed_for_ = ExitOf(cause, message);
  }
}

// It counts its own rounds and not the time, so a pause of the whole machine is no stall.
void TrainerProcess::WatchForStalls(const absl::Notification& gone) {
  StallWatch watch(assignment_);
  while (!gone.WaitForNotificationWithTimeout(kWatchInterval)) {
    listener_.on_phase(page_->PhaseName());
    const auto verdict = watch.Check(page_->status(), absl::ToDoubleSeconds(kWatchInterval));
    if (verdict) Kill(verdict->cause(), verdict->message());
  }
}

absl::StatusOr<FileDescriptor> TrainerProcess::Launch() {
  const absl::MutexLock lock(mutex_);
  launched_ = true;
  ABSL_ASSIGN_OR_RETURN(SocketPair control, OpenSocketPair());
  ABSL_ASSIGN_OR_RETURN(SocketPair output, OpenSocketPair());
  ABSL_ASSIGN_OR_RETURN(page_, StatusPage::Create());
  const Subprocess::Options options{
      .argv = command_,
      // By default an idle OpenMP thread spins for 200 ms, on a core that another rank may need,
      // and c10d's flight recorder grows for thousands of steps.
      .environment_defaults = {{"KMP_BLOCKTIME", "1"},
                               {"GOMP_SPINCOUNT", "10000"},  // The CUDA build has GNU's runtime.
                               {"TORCH_FR_BUFFER_SIZE", "0"},
                               {"TORCH_CPP_LOG_LEVEL", "ERROR"}},
      .descriptors = {{STDOUT_FILENO, output.child.get()},
                      {STDERR_FILENO, output.child.get()},
                      {kWorkerSocketFd, control.child.get()},
                      {kRankStatusFd, page_->descriptor()}},
  };
  ABSL_ASSIGN_OR_RETURN(process_, Subprocess::Start(options));
  control.child.Close();
  v1::TrainerCommand command;
  *command.mutable_assignment() = assignment_;
  socket_.emplace(std::move(control.parent)).Send(command);
  return std::move(output.parent);
}

v1::RankExit TrainerProcess::Supervise() {
  const absl::StatusOr<FileDescriptor> output = Launch();
  if (!output.ok()) return ExitOf(v1::RankExit::CAUSE_CRASHED, output.status().message());
  std::thread printer([&] {
    ReadLines(output->get(), [this](std::string_view line) {
      v1::TrainerReport report;
      *report.mutable_event() = LogEvent(line);
      listener_.on_report(std::move(report));
      return true;
    });
  });
  absl::Notification gone;
  std::thread watchdog([&] { WatchForStalls(gone); });
  std::optional<v1::RankExit> exit;
  for (v1::TrainerReport report; socket_->Receive(report);) {
    if (!report.has_exit()) {
      listener_.on_report(report);
    } else if (!exit) {
      exit = report.exit();
    }
  }
  const std::string how = process_->Wait();
  gone.Notify();
  watchdog.join();
  printer.join();

  const absl::MutexLock lock(mutex_);
  process_ = nullptr;
  if (!exit) exit = killed_for_.value_or(ExitByItself(how));
  const bool in_order =
      exit->cause() == v1::RankExit::CAUSE_FINISHED || exit->cause() == v1::RankExit::CAUSE_DRAINED;
  if (!in_order) exit->set_phase(page_->PhaseName());
  return *exit;
}

}  // namespace ballast::agent
