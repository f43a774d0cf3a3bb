#include "absl/status/status_macros.h"
#include "cli/client/client.h"
#include "cli/client/job_input.h"
#include "cli/commands/commands.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunSubmit(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobInput input, ReadJob(invocation));
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  return SubmitAndPrint(client, input, invocation);
}

}  // namespace

Command SubmitCommand() {
  return {.name = "submit",
          .summary = "Queues a job on a coordinator, and prints its id.",
          .example = "job.yaml --priority 1",
          .operand = Operand::kJob,
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor(),
                      v1::SubmitSettings::descriptor(), v1::JobInputSettings::descriptor()},
          .run = RunSubmit};
}

}  // namespace ballast::cli
