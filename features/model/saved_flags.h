#pragma once

#include "ballast/v1/job.pb.h"
#include "ballast/v1/plan.pb.h"

namespace ballast::features {

// The flags of what the job loads, with defaults for those that a Hugging Face folder or an earlier
// release does not name.
v1::Args SavedFlags(const v1::Facts& facts);

}  // namespace ballast::features
