#pragma once

#include <cstdint>

#include "plan/config/lr_schedule.h"

namespace ballast::optim {

// The learning rate of the update that follows `consumed` samples.
double LearningRate(const LrSchedule& schedule, int64_t consumed);

}  // namespace ballast::optim
