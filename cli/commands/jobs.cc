#include "absl/status/status_macros.h"
#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/display/job_table.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunJobs(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, client.List());
  PrintJobs(jobs, invocation.json());
  return kDone;
}

}  // namespace

Command JobsCommand() {
  return {.name = "jobs",
          .summary = "Lists the jobs, oldest first.",
          .example = "--json",
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor()},
          .run = RunJobs};
}

}  // namespace ballast::cli
