#pragma once

#include "ballast/v1/trainer.pb.h"
#include "worker/trainer/process/worker_link.h"

namespace ballast::trainer {

// Loads the model, and sends its scores of the tokens or those that it draws after them.
// Failures are exceptions.
void Answer(const v1::Query& query, WorkerLink& link);

}  // namespace ballast::trainer
