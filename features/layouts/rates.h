#pragma once

#include "ballast/v1/layouts.pb.h"
#include "ballast/v1/plan.pb.h"
#include "plan/config/job.h"

namespace ballast::features::layouts {

// Completes `given` with the rates that are assumed for this job, on the machine of `facts`.
v1::RateSettings AssumeRates(const v1::RateSettings& given, const JobConfig& job,
                             const v1::Facts& facts, bool on_gpu);

}  // namespace ballast::features::layouts
