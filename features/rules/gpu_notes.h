#pragma once

#include <vector>

#include "ballast/v1/job.pb.h"
#include "ballast/v1/plan.pb.h"

namespace ballast::features {

// Returns a note for each flag that gives up a guarantee on a GPU, or takes a slow path there.
// `args` has its defaults filled in.
std::vector<v1::Diagnostic> GpuNotes(const v1::Args& args);

}  // namespace ballast::features
