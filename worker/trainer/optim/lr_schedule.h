#pragma once

#include <cstdint>

#include "plan/config/lr_schedule.h"

namespace ballast::optim {

// The learning rate of the update that follows `consumed` samples. It warms up and then decays, as
// in Megatron's OptimizerParamScheduler.
double LearningRate(const LrSchedule& schedule, int64_t consumed);

}  // namespace ballast::optim
