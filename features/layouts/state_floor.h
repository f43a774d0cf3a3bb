#pragma once

#include <vector>

#include "features/layouts/weights.h"
#include "features/memory/estimate.h"
#include "plan/config/job.h"

namespace ballast::features::layouts {

// A lower bound on `EstimateFixedMemory` for each pipeline stage. It lays out no tensor, so it is
// quick enough to rule out most of the layouts that do not fit.
std::vector<FixedMemory> StateFloor(const JobConfig& job, const ModelWeights& weights, bool on_gpu);

}  // namespace ballast::features::layouts
