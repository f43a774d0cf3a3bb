#pragma once

#include "ballast/v1/job.pb.h"
#include "features/job/job.h"

namespace ballast::features {

// The first step of `Resolve`. It parses `extra_args` into the job's fields, checks each flag
// against its declaration, applies flag aliases, and fills in defaults.
void ReadFlags(const v1::JobSpec& spec, Job& job);

}  // namespace ballast::features
