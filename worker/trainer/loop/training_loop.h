#pragma once

#include "ballast/v1/trainer.pb.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/loop/stop_request.h"
#include "worker/trainer/process/worker_link.h"

namespace ballast::trainer {

// Trains one rank from where its job stands until it is finished or asked to stop, and says which.
// Rank 0 sends the job's events, and every rank its own load. Failures are exceptions. A process
// calls it once.
v1::RankExit Train(const v1::Assignment& assignment, distributed::Communicator& communicator,
                   StopRequest& stop, WorkerLink& link);

}  // namespace ballast::trainer
