#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "ballast/v1/store.pb.h"
#include "server/scheduler/scheduler.h"

// An attempt is one run of a job, from the start of its ranks until all of them have exited. These
// functions give the resources that an attempt needs, and what its exits mean for the job.
namespace ballast::server {

// Copies the plan's rank counts and peak memory into the record. Call it whenever the plan changes,
// as it may once the job's files have been read.
void RecordResourceRequest(const v1::Plan& plan, v1::JobRecord& record);

// The request's device is `kAny` unless the job names one or has had an attempt.
ResourceRequest ResourceRequestOf(const v1::JobRecord& record);

// The host memory that is reserved for each rank.
int64_t HostBytesPerRank(const v1::JobRecord& record);

// Whether the rank has ended without finishing, so that the others must be stopped.
bool HasFailed(const v1::AttemptRecord::Rank& rank);

struct Outcome {
  // `JOB_STATE_QUEUED` means that the job restarts.
  v1::JobState state = v1::JOB_STATE_UNSPECIFIED;
  std::string reason;
  // Whether the restart counts against --max-restarts.
  bool spends_restart = false;
};

// Decides the job's next state once all ranks of the attempt have ended. The reason comes from the
// rank that is the root cause, not from the peers that only lost their connection to it.
Outcome OutcomeOf(const v1::JobRecord& record, const v1::AttemptRecord& attempt);

// The wait before a restart: none at first, then from 0.5 s, doubling, up to 30 s.
absl::Duration RestartBackoff(int earlier_failures);

}  // namespace ballast::server
