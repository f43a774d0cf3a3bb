#pragma once

#include "ballast/v1/plan.pb.h"

namespace ballast::features {

// Estimates the memory of the rank that needs the most under a valid job's plan, and what each
// feature saves. It allocates no tensor.
v1::MemoryEstimate EstimateMemory(const v1::Plan& plan, const v1::Facts& facts, bool on_gpu);

}  // namespace ballast::features
