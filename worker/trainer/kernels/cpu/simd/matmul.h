#pragma once

#include <cstdint>

#include "worker/trainer/kernels/arrays/matrix.h"

// Matmuls on one thread. An element is summed in fp32, along the inner dimension and in
// blocks of a fixed depth, so it depends on its own row and column alone: not on the other two
// sizes, nor on how a caller cuts the output among threads.
namespace ballast::kernels::simd {

// Describes out = left x right, or out += left x right. The inner dimension is not empty, and the
// columns of `out` are adjacent.
struct MatmulArgs {
  Matrix left;
  Matrix right;
  Matrix out;
  bool accumulate = false;
};

// An output whose sizes are multiples of these fills whole register tiles.
inline constexpr int64_t kRowsAtOnce = 6;
inline constexpr int64_t kColumnsAtOnce = 64;

// Whether the CPU has a bf16 dot product instruction, which beats converting to fp32.
bool HasBf16DotProduct();

// Takes any types, and an output of at most `layout::kMatmulRows` by `kMatmulColumns`. It widens
// the operands as it copies them into the cache, or with `in_pairs` leaves two bf16 ones as they
// are. Each thread keeps `layout::kMatmulScratchBytes` for this.
void Matmul(const MatmulArgs& args, bool in_pairs);

// `MatmulInCache` may read, and then ignores, up to this many values past each row of `right`.
inline constexpr int64_t kWidestVector = 16;

// Multiplies fp32 matrices that are in the cache already, without packing them. The columns of
// `right` are adjacent.
void MatmulInCache(const MatmulArgs& args);

}  // namespace ballast::kernels::simd
