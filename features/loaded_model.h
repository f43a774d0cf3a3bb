#pragma once

#include "features/job.h"

namespace ballast::features {

// The job as `ReadFlags` should see it: over the flags that its `load` supplies, and with what an
// evaluation need not be told. While those flags are unknown, the ones that the job lacks are
// marked unusable, so that no rule holds their defaults against it.
v1::JobSpec WithLoadedModel(const v1::JobSpec& spec, Job& job);

// After the flags are read. Takes back the defaults that the loaded model may yet replace.
void LeaveOpenWhatLoadDecides(Job& job);

}  // namespace ballast::features
