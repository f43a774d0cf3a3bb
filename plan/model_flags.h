#pragma once

#include "ballast/v1/job.pb.h"

namespace ballast::formats {

// Of a job's effective flags, those that say what its weights compute and what its tokens mean.
// A flag that is at its default is left out, so that it does not count as given.
v1::Args ModelFlagsOf(const v1::Args& args);

}  // namespace ballast::formats
