#pragma once

#include "ballast/v1/event.pb.h"
#include "worker/trainer/engine/step_result.h"

namespace ballast::trainer {

// Sets the field that each of the step's losses and metrics names. Throws if one names no numeric
// field of `StepEvent`.
void SetLossesAndMetrics(const StepResult& result, v1::StepEvent& step);

}  // namespace ballast::trainer
