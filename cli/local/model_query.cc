#include "cli/local/model_query.h"

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "plan/data.h"
#include "plan/read.h"
#include "worker/agent/machine.h"
#include "worker/agent/trainer_launch.h"

namespace ballast::cli {

absl::StatusOr<std::unique_ptr<formats::Tokenizer>> TokenizerOfModel(const Model& model) {
  return formats::OpenTokenizer(plan::TokenizerOf(model.plan.args()));
}

absl::Status QueryModel(const Model& model, v1::Query query,
                        const std::function<void(const v1::TrainerReport&)>& on_report) {
  const int64_t rows = plan::ShapeOf(model.plan).vocabulary;
  for (const int id : query.tokens()) {
    if (id >= 0 && id < rows) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("The model has no token %d. Its ids go from 0 to %d.", id, rows - 1));
  }
  *query.mutable_plan() = model.plan;
  query.set_threads(agent::UsableCores());
  v1::TrainerCommand command;
  *command.mutable_query() = std::move(query);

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
  return absl::InternalError(
      absl::StrCat("The trainer ", trainer.process->Wait(),
                   ". The model needs 4 bytes of memory for each parameter."));
}

}  // namespace ballast::cli
