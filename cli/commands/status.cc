#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/display/job_table.h"
#include "cli/display/output.h"
#include "common/text.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunStatus(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, client.Get(invocation.operands.front()));
  PrintJobs({&job, 1}, invocation.json());
  if (job.failed_saves() > 0 && !invocation.json()) {
    PrintLine(absl::StrFormat("\n%s failed. The last: %s", Plural(job.failed_saves(), "save"),
                              Printable(job.last_failed_save().message())));
  }
  if (job.has_slowest_rank() && !invocation.json()) {
    const v1::SlowestRank& slowest = job.slowest_rank();
    PrintLine(absl::StrFormat(
        "\nThe slowest rank is %d%s: it computes for %.3g s a step, %.2f times the mean.",
        slowest.rank(),
        slowest.worker().empty() ? "" : ", on worker " + Printable(slowest.worker()),
        slowest.seconds(), slowest.ratio()));
  }
  return kDone;
}

}  // namespace

Command StatusCommand() {
  return {.name = "status",
          .summary = "Shows a job's state, and what it waits for or why it ended.",
          .example = "j3fa8c01b77e2",
          .operand = Operand::kJobId,
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor()},
          .run = RunStatus};
}

}  // namespace ballast::cli
