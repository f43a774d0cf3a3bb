#pragma once

#include "features/job/job.h"

namespace ballast::features {

// Returns the job as `ReadFlags` should see it: completed by the flags that its `load` supplies,
// and under `skip-train` by the required flags that an evaluation does not use. While the loaded
// model is unknown, the model's flags that the job lacks are marked unusable, so that no rule holds
// their defaults against it.
v1::JobSpec WithLoadedModel(const v1::JobSpec& spec, Job& job);

// Removes the default `tokenizer-type` from `args` while a model that has not been read may still
// replace it. This lets `preflight::ReadFacts` tell the default from the user's choice.
void LeaveTokenizerOpen(const Job& job, v1::Args& args);

}  // namespace ballast::features
