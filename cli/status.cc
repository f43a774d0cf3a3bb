#include "absl/status/status_macros.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/job_table.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, client.Get(invocation.operands.front()));
  PrintJobs({&job, 1}, invocation.json());
  return kDone;
}

}  // namespace

Command StatusCommand() {
  return {.name = "status",
          .summary = "Shows a job's state, and what it waits for or why it ended.",
          .operand = Operand::kJobId,
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor()},
          .run = Run};
}

}  // namespace ballast::cli
