#include "absl/status/status_macros.h"
#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/display/job_table.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunCancel(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  ABSL_ASSIGN_OR_RETURN(
      const v1::Job job,
      client.Cancel(invocation.operands.front(), invocation.Get<v1::CancelSettings>().force()));
  PrintJobs({&job, 1}, invocation.json());
  return kDone;
}

}  // namespace

Command CancelCommand() {
  return {.name = "cancel",
          .summary = "Stops a job once it has saved, or takes it from the queue.",
          .example = "j3fa8c01b77e2",
          .operand = Operand::kJobId,
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor(),
                      v1::CancelSettings::descriptor()},
          .run = RunCancel};
}

}  // namespace ballast::cli
