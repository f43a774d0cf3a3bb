#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace ballast::selftest {

// Returns about standard normal values that depend on the seed and the position alone. Unlike those
// of at::randn, they are the same on every CPU and in any order of tests. They lie between -6
// and 6.
at::Tensor TestValues(uint64_t seed, at::IntArrayRef sizes, at::ScalarType type = at::kFloat);

// Returns about uniform int64 values in [0, end), which are as reproducible as `TestValues`.
at::Tensor TestIndices(uint64_t seed, at::IntArrayRef sizes, int64_t end);

// The largest relative error of one rounding to fp32 or bf16.
inline double UnitRoundoff(at::ScalarType type) { return type == at::kBFloat16 ? 0x1p-8 : 0x1p-24; }

// Returns the absolute values on the host and in double precision, to compute error bounds from.
at::Tensor Magnitude(const at::Tensor& values);

}  // namespace ballast::selftest
