#include "cli/local/trainer_task.h"

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "worker/agent/trainer_launch.h"

namespace ballast::cli {

absl::Status RunTrainerTask(const v1::TrainerCommand& command,
                            const std::function<void(const v1::TrainerReport&)>& on_report) {
  const Subprocess::Options options{
      .argv = {agent::DefaultTrainerPath()},
      .descriptors = {{STDOUT_FILENO, STDERR_FILENO}, {STDERR_FILENO, STDERR_FILENO}}};
  ABSL_ASSIGN_OR_RETURN(const agent::LaunchedTrainer trainer,
                        agent::LaunchTrainer(options, command));
  for (v1::TrainerReport report; trainer.socket->Receive(report);) {
    if (!report.has_exit()) {
      on_report(report);
    } else {
      return report.exit().cause() == v1::RankExit::CAUSE_FINISHED
                 ? absl::OkStatus()
                 : absl::InvalidArgumentError(report.exit().message());
    }
  }
  return absl::InternalError(absl::StrCat("The trainer ", trainer.process->Wait(), "."));
}

}  // namespace ballast::cli
