#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "plan/config/batch_schedule.h"

namespace ballast::plan {

inline bool HasBatchSchedule(const v1::Args& args) {
  return !args.rampup_batch_size().empty() || !args.step_batch_size_schedule().empty();
}

// Reads `step-batch-size-schedule`, or `rampup-batch-size`, or else `global-batch-size` alone. An
// error's message follows the flag's name and value.
absl::StatusOr<BatchSchedule> BatchScheduleOf(const v1::Args& args);

// The steps from `consumed` samples to Megatron's `train-samples`, up to 2^31. Its step schedule
// takes the step that passes that count, and its ramp does not.
int64_t StepsOfSamples(const v1::Args& args, const BatchSchedule& batches, int64_t consumed,
                       int64_t total);

}  // namespace ballast::plan
