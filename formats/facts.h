#pragma once

#include "ballast/v1/plan.pb.h"

namespace ballast::formats {

// What it means if a job's file is not on this machine.
enum class MissingFiles { kError, kUnknown };

// Looks at the files that resolved `args` name. The job may be invalid: what its flags leave
// unclear stays unknown.
v1::Facts ReadFacts(const v1::Args& args, MissingFiles missing);

}  // namespace ballast::formats
