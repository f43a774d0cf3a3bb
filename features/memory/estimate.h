#pragma once

#include "ballast/v1/plan.pb.h"

namespace ballast::features {

// The fullest rank's memory under a plan, and what each feature saves. It allocates no tensor.
v1::MemoryEstimate EstimateMemory(const v1::Plan& plan, const v1::Facts& facts);

}  // namespace ballast::features
