#pragma once

#include "ballast/v1/layouts.pb.h"
#include "plan/config/job.h"

namespace ballast::features::layouts {

// Completes `given` with the rates that are assumed for this job. `threads` are a rank's.
v1::RateSettings AssumeRates(const v1::RateSettings& given, const JobConfig& job, int threads,
                             bool on_gpu);

}  // namespace ballast::features::layouts
