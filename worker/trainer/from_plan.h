#pragma once

#include "absl/status/status.h"
#include "ballast/v1/plan.pb.h"
#include "worker/trainer/engine.h"
#include "worker/trainer/optim/schedule.h"

// Turns a plan into the engine's plain structs. A feature reaches the engine through its patch,
// never through its flag.
namespace ballast::trainer {

// Refuses a patch that this trainer does not know, rather than train without it.
absl::Status CheckPatchesAreKnown(const v1::Plan& plan);

model::ModelConfig ModelConfigOf(const v1::Plan& plan);
EngineConfig EngineConfigOf(const v1::Plan& plan);

optim::Schedule ScheduleOf(const v1::Args& args);

}  // namespace ballast::trainer
