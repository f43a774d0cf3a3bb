#pragma once

#include <cstdint>

#include "worker/trainer/kernels/arrays/matrix.h"

// Matmuls on one thread. Each output element is summed in fp32, in blocks of a fixed length along
// the inner dimension. It therefore depends on its own row and column alone: not on the output's
// size, nor on how a caller cuts the output among threads.
namespace ballast::kernels::simd {

// Describes out = left x right, or out += left x right. The inner dimension is not empty, and
// `out` has a column stride of 1.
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

// Takes any types, and an output of at most `layout::kMatmulRows` by `kMatmulColumns`. It converts
// the operands to fp32 as it packs them. With `in_pairs`, two bf16 operands stay bf16, for the dot
// product instruction. Each thread keeps `layout::kMatmulScratchBytes` for the packed copies.
void Matmul(const MatmulArgs& args, bool in_pairs);

// `MatmulInCache` may read, and then ignores, up to this many values past each row of `right`.
inline constexpr int64_t kWidestVector = 16;

// Multiplies matrices of 32-bit words that are in the cache already, without packing them. A word
// is an fp32 value or, with `in_pairs`, two bf16 values that are adjacent in the inner dimension.
// `right` has a column stride of 1, and `out` is fp32.
void MatmulInCache(const MatmulArgs& args, bool in_pairs);

// These round a matrix with contiguous rows to bf16, and store it as such words. The first pairs
// adjacent columns, and the second adjacent rows. An odd one out is paired with 0.
void PairColumns(const Matrix& from, const Matrix& words);
void PairRows(const Matrix& from, const Matrix& words);

}  // namespace ballast::kernels::simd
