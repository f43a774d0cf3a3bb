#pragma once

#include "ballast/v1/trainer.pb.h"
#include "plan/config/job.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/loop/report_sink.h"
#include "worker/trainer/loop/stop_request.h"

namespace ballast::trainer {

// Megatron's `pretrain` for one rank. It loads the job's checkpoint, trains until the job is
// finished or asked to stop, and returns which of the two it was. Rank 0 sends the job's events,
// and every rank its own metrics. Failures are exceptions. A process calls it once.
v1::RankExit Train(const v1::Assignment& assignment, const JobConfig& job,
                   distributed::Communicator& communicator, StopRequest& stop, ReportSink& sink);

}  // namespace ballast::trainer
