#include "absl/status/status_macros.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/job_input.h"
#include "cli/output.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const v1::JobSpec spec, ReadJob(invocation));
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  // The submission's own answer has no warnings, and room for only so many errors.
  ABSL_ASSIGN_OR_RETURN(const v1::ValidateJobResponse validation, client.Validate(spec));
  if (!ReportBeforeLaunch(validation, invocation.json())) return kRefused;
  ABSL_ASSIGN_OR_RETURN(
      const v1::Job job,
      client.Submit(spec, invocation.Get<v1::SubmitSettings>().idempotency_key()));
  invocation.json() ? PrintJson(job) : PrintLine(job.job_id());
  return kDone;
}

}  // namespace

Command SubmitCommand() {
  return {.name = "submit",
          .summary = "Queues a job on a coordinator, and prints its id.",
          .operand = Operand::kJob,
          .options = {v1::ClientSettings::descriptor(), v1::SubmitSettings::descriptor(),
                      v1::JobInputSettings::descriptor()},
          .run = Run};
}

}  // namespace ballast::cli
