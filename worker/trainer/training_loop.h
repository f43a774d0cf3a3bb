#pragma once

#include "ballast/v1/trainer.pb.h"
#include "worker/trainer/parallel/communicator.h"
#include "worker/trainer/worker_link.h"

namespace ballast::trainer {

// Trains one rank of a plan from its first step to its summary. Rank 0 sends the job's events, and
// every rank its own load. Failures are exceptions. A process calls it once.
void Train(const v1::Plan& plan, parallel::Communicator& communicator, WorkerLink& link);

}  // namespace ballast::trainer
