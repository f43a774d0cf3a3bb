#include "server/attempt.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace ballast::server {

using Rank = v1::AttemptRecord::Rank;

bool AllRanksEnded(const v1::AttemptRecord& attempt) {
  return std::ranges::all_of(attempt.ranks(), &Rank::has_exit);
}

bool HasFailed(const v1::AttemptRecord& attempt) {
  return std::ranges::any_of(attempt.ranks(), [](const Rank& rank) {
    return rank.has_exit() && rank.exit().cause() != v1::RankExit::CAUSE_FINISHED;
  });
}

Outcome OutcomeOf(const v1::JobRecord& job, const v1::AttemptRecord& attempt) {
  if (!HasFailed(attempt)) return {v1::JOB_STATE_SUCCEEDED, ""};
  if (job.cancel_requested()) return {v1::JOB_STATE_CANCELLED, "Cancelled while it ran."};

  const auto culprit = std::ranges::max_element(
      attempt.ranks(), {}, [](const Rank& rank) { return rank.exit().cause(); });
  const v1::RankExit& exit = culprit->exit();
  const std::string cause = absl::StrFormat(
      "Rank %d %s: %s", culprit - attempt.ranks().begin(),
      exit.cause() == v1::RankExit::CAUSE_PEER_LOST ? "lost a peer" : "failed", exit.message());
  if (exit.cause() == v1::RankExit::CAUSE_FATAL) return {v1::JOB_STATE_FAILED, cause};
  if (job.job().attempt() > job.max_restarts()) {
    return {v1::JOB_STATE_FAILED, absl::StrFormat("%s No restart is left of --max-restarts %d.",
                                                  cause, job.max_restarts())};
  }
  return {v1::JOB_STATE_QUEUED,
          absl::StrCat(cause, " The job has no checkpoint, so it restarts from its beginning.")};
}

}  // namespace ballast::server
