#pragma once

#include <cstdint>

#include "ballast/v1/layouts.pb.h"
#include "ballast/v1/plan.pb.h"
#include "plan/config/job.h"

namespace ballast::features::layouts {

// The `peak_bytes` of `EstimateMemory`, in a fraction of its time.
int64_t PeakBytes(const JobConfig& job, const v1::Facts& facts, bool on_gpu);

// The sizes, peak and step time of a valid job's plan, which needs no memory estimate. The result
// has no `flags`. `rates` must be complete.
v1::RankedLayout DescribeLayout(const v1::Plan& plan, const v1::Facts& facts,
                                const v1::RateSettings& rates, bool on_gpu);

}  // namespace ballast::features::layouts
