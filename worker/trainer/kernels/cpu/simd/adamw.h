#pragma once

#include <cstdint>

#include "worker/trainer/kernels/arrays/adamw_arrays.h"

namespace ballast::kernels::simd {

// Updates elements [begin, end) in one pass. `begin` is at a block boundary.
void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t begin, int64_t end);

}  // namespace ballast::kernels::simd
