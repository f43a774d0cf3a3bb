#include "cli/client/follow.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/display/output.h"
#include "cli/display/progress.h"
#include "cli/display/run_summary.h"
#include "common/text.h"
#include "protocol/job_state.h"

namespace ballast::cli {

std::optional<std::string> LogText(const v1::Event& event) {
  if (event.has_log()) {
    const int rank = event.log().rank();
    return absl::StrCat(rank > 0 ? absl::StrCat("[rank ", rank, "] ") : "",
                        Printable(event.log().text()));
  }
  if (!event.has_state()) return std::nullopt;
  const v1::Job& job = event.state();
  if (job.state() == v1::JOB_STATE_RUNNING) {
    return absl::StrFormat("Job %s: running on %s, attempt %d.", job.job_id(),
                           Plural(job.world_size(), "rank"), job.attempt());
  }
  return absl::StrCat("Job ", job.job_id(), ": ", StateWord(job.state()), ".",
                      job.reason().empty() ? "" : " ", Printable(job.reason()));
}

absl::StatusOr<ExitStatus> FollowJob(const Client& client, const std::string& job_id,
                                     const FollowOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, client.Get(job_id, /*with_plan=*/true));
  ProgressBar bar(job.train_iters());
  RunSummary summary(job.plan());
  v1::JobState state = job.state();

  v1::WatchJobRequest request;
  request.set_job_id(job.job_id());
  request.set_include_logs(true);
  ABSL_RETURN_IF_ERROR(client.Watch(request, options.reconnect_timeout, [&](v1::Event event) {
    if (options.json && !event.has_log()) {
      // Without these two, the event's kind is the line's one key.
      event.clear_cursor();
      event.clear_attempt();
      bar.Hide();
      PrintJson(event);
      if (OutputIsBroken()) return absl::AbortedError("Standard output was closed.");
    }
    summary.Add(event);
    if (event.has_step()) bar.Update(event.step());
    if (event.has_state()) {
      state = event.state().state();
      bar.Finish();
    }
    const std::optional<std::string> line = LogText(event);
    // The bar shows the same figures as Megatron's iteration line, so it takes that line's place.
    if (line && !(bar.visible() && event.log().is_iteration_line())) bar.PrintAbove(*line);
    return absl::OkStatus();
  }));
  if (state != v1::JOB_STATE_SUCCEEDED) return kFailed;
  if (!options.json) summary.Print();
  return kDone;
}

}  // namespace ballast::cli
