#pragma once

#include "ballast/v1/plan.pb.h"
#include "plan/config/job.h"

namespace ballast::features {

// The tensors of the micro-batches that are in flight on one rank, in bytes. It mirrors what the
// layers in `worker/trainer/model/` keep and allocate, and end-to-end tests check that the two
// agree.
struct StepMemory {
  double held = 0;       // The most that is saved for the backward pass at one time.
  double transient = 0;  // The most that one operation needs on top of that.
};

// Estimates the first rank of a pipeline stage. `imbalance` is that rank's share of the routed
// tokens divided by an even share, and is capped at what routing allows.
StepMemory EstimateStep(const JobConfig& job, const v1::Facts& facts, bool on_gpu, int stage,
                        double imbalance);

}  // namespace ballast::features
