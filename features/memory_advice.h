#pragma once

#include <cstdint>
#include <string>

#include "features/resolve.h"

namespace ballast::features {

// The memory that each rank has.
struct MemoryLimit {
  int64_t bytes = 0;
  bool on_gpu = false;

  bool operator==(const MemoryLimit&) const = default;
};

// For a valid job whose peak is above `limit`: by how much, and the fewest lossless
// flags that would make it fit, or else what the least peak is.
v1::Diagnostic ExplainShortfall(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit);

// For a job that fits `limit` only while its router is not too uneven.
v1::Diagnostic WarnOfWorstCase(const v1::MemoryEstimate& memory, MemoryLimit limit);

// `Resolve`, with whichever of those applies. A shortfall makes the job invalid, but leaves its
// plan.
Resolution ResolveWithin(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit);

}  // namespace ballast::features
