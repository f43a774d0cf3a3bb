#pragma once

#include <cstdint>

#include "ballast/v1/plan.pb.h"
#include "plan/config/job.h"

namespace ballast::features {

// Estimates the memory of the rank that needs the most under a valid job's plan, and what each
// feature saves. It allocates no tensor.
v1::MemoryEstimate EstimateMemory(const v1::Plan& plan, const v1::Facts& facts, bool on_gpu);

// The part of a rank's peak that depends on neither its micro-batches nor its recomputation.
struct FixedMemory {
  int64_t bytes = 0;
  int64_t update_scratch = 0;  // The update needs this much more, for a moment.
};

// These two give one pipeline stage's `peak_bytes`, for a search that tries many micro-batches and
// recomputations on one layout. Only the first is slow for a large model.
FixedMemory EstimateFixedMemory(const JobConfig& job, const v1::Facts& facts, bool on_gpu,
                                int stage);
int64_t EstimateStagePeak(const JobConfig& job, const v1::Facts& facts, bool on_gpu, int stage,
                          FixedMemory fixed);

}  // namespace ballast::features
