#pragma once

#include "features/job/job.h"

namespace ballast::features {

// The job as `ReadFlags` should see it: over the flags that its `load` supplies, and with what an
// evaluation need not be told. While those flags are unknown, the ones that the job lacks are
// marked unusable, so that no rule holds their defaults against it.
v1::JobSpec WithLoadedModel(const v1::JobSpec& spec, Job& job);

// Takes the default tokenizer out of effective flags, for as long as a loaded model may replace it.
// That is how whoever reads the job's files tells it from a choice.
void LeaveTokenizerOpen(const Job& job, v1::Args& args);

}  // namespace ballast::features
