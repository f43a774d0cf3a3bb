#pragma once

#include "ballast/v1/plan.pb.h"
#include "preflight/roots.h"

namespace ballast::preflight {

// What it means if a job's file is not on this machine.
enum class MissingFiles { kError, kUnknown };

// Looks at the files that resolved `args` name. The job may be invalid: what its flags leave
// unclear stays unknown. The caller checks `args` against `roots`; the paths that `load` supplies
// are checked here.
v1::Facts ReadFacts(const v1::Args& args, MissingFiles missing, const Roots& roots = {});

}  // namespace ballast::preflight
