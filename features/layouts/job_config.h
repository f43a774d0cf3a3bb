#pragma once

#include "features/layouts/layout.h"
#include "plan/config/job.h"

// Resolving every candidate's flags would take too long, so the search first tries them on a copy
// of the job's `JobConfig`.
namespace ballast::features::layouts {

// Changes `job` to this layout, all but the size and padding of its buckets.
void ApplyLayout(const Layout& layout, JobConfig& job);

// Changes only what `job` recomputes.
void ApplyRecompute(const StageSplit& split, Recompute recompute, JobConfig& job);

Sharding ShardingOf(const JobConfig& job);

// The bytes of the master weight and the optimizer state of one element of a layer's matrix.
double OptimizerBytesPerElement(const JobConfig& job);

}  // namespace ballast::features::layouts
