#pragma once

#include "ballast/v1/job.pb.h"
#include "features/layouts/flag_changes.h"

namespace ballast::features::layouts {

// Values for the flags that a job needs and lacks, so that a bare model can be planned for. `spec`
// is the job as it was written, and `effective` is what `Resolve` made of it.
FlagChanges MissingFlags(const v1::JobSpec& spec, const v1::JobSpec& effective);

}  // namespace ballast::features::layouts
