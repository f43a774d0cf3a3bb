#pragma once

#include <cstdint>
#include <string>

#include "features/resolve.h"

namespace ballast::features {

// The memory that each rank has.
struct MemoryLimit {
  int64_t bytes = 0;
  bool on_gpu = false;

  // The plan's estimate that this limit applies to.
  const v1::MemoryEstimate& EstimateIn(const v1::Plan& plan) const {
    return on_gpu ? plan.gpu_memory() : plan.memory();
  }
  bool operator==(const MemoryLimit&) const = default;
};

// Returns the error for a valid job whose peak is above `limit`. It says by how much, and names the
// fewest lossless flags that would make the job fit, or else the lowest peak that they reach. It
// also names the fastest layout of the same ranks that fits, if there is one.
v1::Diagnostic ExplainShortfall(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit);

// Returns the warning for a job that fits `limit` only while its router is not too uneven.
v1::Diagnostic WarnOfWorstCase(const v1::MemoryEstimate& memory, MemoryLimit limit);

// Resolves a job, and adds whichever of the two diagnostics above applies. A shortfall makes the
// job invalid, but leaves its plan.
Resolution ResolveWithin(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit);

}  // namespace ballast::features
