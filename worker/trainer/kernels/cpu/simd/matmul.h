#pragma once

#include <cstdint>

#include "worker/trainer/kernels/arrays/matrix.h"

// Matrix products on one thread. An element is summed in fp32, along the inner dimension and in
// blocks of a fixed depth, so it depends on its own row and column alone: not on the other two
// sizes, nor on how a caller cuts the output among threads.
namespace ballast::kernels::cpu {

// out = left x right, or out += left x right. The inner dimension is not empty, and the columns of
// `out` are adjacent.
struct Product {
  Matrix left;
  Matrix right;
  Matrix out;
  bool accumulate = false;
};

// Outputs whose sizes are multiples of these waste nothing.
inline constexpr int64_t kRowsAtOnce = 6;
inline constexpr int64_t kColumnsAtOnce = 64;

// Whether the CPU has an instruction for pairs of bf16 products that beats widening them.
bool MultipliesPairs();

// For any types, and an output of at most `layout::kMatmulRows` by `kMatmulColumns`. It widens
// the operands as it copies them into the cache, or with `in_pairs` leaves two bf16 ones as they
// are. Each thread keeps `layout::kMatmulScratchBytes` for this.
void Matmul(const Product& product, bool in_pairs);

// Up to this many values past a row of `right` below may be read, and count for nothing.
inline constexpr int64_t kWidestVector = 16;

// For fp32 matrices that lie in the cache already, and are not copied. The columns of `right` are
// adjacent.
void MatmulInCache(const Product& product);

}  // namespace ballast::kernels::cpu
