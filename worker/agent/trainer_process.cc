#include "worker/agent/trainer_process.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/log_line.h"

namespace ballast::agent {
namespace {

v1::RankExit ExitOf(v1::RankExit::Cause cause, std::string_view message) {
  v1::RankExit exit;
  exit.set_cause(cause);
  exit.set_message(message);
  return exit;
}

}  // namespace

TrainerProcess::TrainerProcess(std::string program, v1::Assignment assignment, Listener listener)
    : program_(std::move(program)),
      assignment_(std::move(assignment)),
      listener_(std::move(listener)),
      thread_([this] {
        v1::TrainerReport report;
        *report.mutable_exit() = Supervise();
        listener_(std::move(report));
        ended_ = true;
      }) {
  const absl::MutexLock lock(mutex_, absl::Condition(&launched_));
}

TrainerProcess::~TrainerProcess() {
  Stop();
  thread_.join();
}

void TrainerProcess::SendRendezvous(const v1::Rendezvous& rendezvous) {
  v1::TrainerCommand command;
  *command.mutable_rendezvous() = rendezvous;
  if (socket_) socket_->Send(command);
}

void TrainerProcess::Stop() {
  const absl::MutexLock lock(mutex_);
  // A trainer that was already dead did not die of this.
  if (process_ != nullptr && process_->Signal(SIGKILL)) stopped_ = true;
}

absl::StatusOr<FileDescriptor> TrainerProcess::Launch() {
  const absl::MutexLock lock(mutex_);
  launched_ = true;
  ABSL_ASSIGN_OR_RETURN(Pipe control, OpenPipe());
  ABSL_ASSIGN_OR_RETURN(Pipe output, OpenPipe());
  const Subprocess::Options options{
      .argv = {program_},
      // By default an idle OpenMP thread spins for 200 ms, on a core that another rank may need,
      // and c10d's flight recorder grows for thousands of steps.
      .environment_defaults = {{"KMP_BLOCKTIME", "1"},
                               {"TORCH_FR_BUFFER_SIZE", "0"},
                               {"TORCH_CPP_LOG_LEVEL", "ERROR"}},
      .descriptors = {{STDOUT_FILENO, output.child.get()},
                      {STDERR_FILENO, output.child.get()},
                      {kWorkerSocketFd, control.child.get()}},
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
      listener_(std::move(report));
      return true;
    });
  });
  std::optional<v1::RankExit> own_account;
  for (v1::TrainerReport report; socket_->Receive(report);) {
    if (report.has_exit()) {
      own_account = report.exit();
    } else {
      listener_(report);
    }
  }
  const std::string how = process_->Wait();
  printer.join();

  const absl::MutexLock lock(mutex_);
  process_ = nullptr;
  if (own_account) return *own_account;
  if (stopped_) return ExitOf(v1::RankExit::CAUSE_STOPPED, "It was stopped.");
  return ExitOf(
      v1::RankExit::CAUSE_CRASHED,
      absl::StrCat("Its trainer ", how,
                   absl::StrContains(how, "SIGKILL") ? ", perhaps for lack of memory." : "."));
}

}  // namespace ballast::agent
