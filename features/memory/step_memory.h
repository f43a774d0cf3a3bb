#pragma once

#include "ballast/v1/plan.pb.h"

namespace ballast::features {

// The tensors of the micro-batches that are under way on one rank, in bytes. It mirrors what the
// layers in `worker/trainer/model/` keep and allocate, and end-to-end tests hold the two together.
struct StepMemory {
  double held = 0;       // The most that is kept for the backward pass at one time.
  double transient = 0;  // The most that one operation needs on top of that.
};

// `imbalance` is this rank's share of the routed tokens over an even share. It is cut to what
// routing allows.
StepMemory EstimateStep(const v1::Plan& plan, const v1::Facts& facts, int stage, double imbalance);

}  // namespace ballast::features
