#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "ballast/v1/store.pb.h"
#include "server/scheduler/scheduler.h"

// How an attempt's ranks decide what becomes of their job.
namespace ballast::server {

// Records what an attempt will need. A job's files may change that after its submission.
void TakeDemand(const v1::Plan& plan, v1::JobRecord& record);

// Its device is open until the job names one or has had an attempt.
Demand DemandOf(const v1::JobRecord& record);

// What each running rank holds of its worker's memory. One on a GPU is charged to that alone.
int64_t HostBytesPerRank(const v1::JobRecord& record);

bool AllRanksEnded(const v1::AttemptRecord& attempt);

// Whether a rank has ended without finishing, so that the others must be stopped.
bool HasFailed(const v1::AttemptRecord& attempt);

struct Outcome {
  v1::JobState state = v1::JOB_STATE_UNSPECIFIED;  // Queued means a restart.
  std::string reason;
  bool spends_restart = false;
};

// For an attempt whose ranks have all ended. The reason is that of the rank that best explains the
// end, not of the peers that lost it.
Outcome OutcomeOf(const v1::JobRecord& record, const v1::AttemptRecord& attempt);

// The wait before a restart: none at first, then from 0.5 s, doubling, up to 30 s.
absl::Duration BackOff(int earlier_failures);

}  // namespace ballast::server
