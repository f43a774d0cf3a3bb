#pragma once

#include <cstdint>
#include <string>

#include "features/resolve.h"

namespace ballast::features {

// For a valid job whose peak is above `limit` bytes per rank: by how much, and the fewest lossless
// flags that would make it fit, or else what the least peak is.
v1::Diagnostic ExplainShortfall(const v1::JobSpec& spec, const v1::Facts& facts, int64_t limit);

// For a job that fits `limit` only while its router is not too uneven.
v1::Diagnostic WarnOfWorstCase(const v1::MemoryEstimate& memory, int64_t limit);

// `Resolve`, with whichever of those applies. A shortfall makes the job invalid, but leaves its
// plan.
Resolution ResolveWithin(const v1::JobSpec& spec, const v1::Facts& facts, int64_t limit);

}  // namespace ballast::features
