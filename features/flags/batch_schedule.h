#pragma once

#include "features/flags/other_args.h"
#include "features/job/job.h"

namespace ballast::features {

// Checks `rampup-batch-size` and `step-batch-size-schedule`, and removes a faulty one. From here on
// `global-batch-size` is the largest size of any step.
void ReadBatchSchedule(Job& job);

// Steps of unequal size are no unit for the learning-rate schedule, which counts samples. This
// turns its lengths, whether given in steps or in samples, into multiples of
// `lr-schedule-batch-size`. It also turns `train-samples` into steps.
void ReadScheduledLengths(OtherArgs& other);

}  // namespace ballast::features
