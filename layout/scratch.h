#pragma once

#include <algorithm>
#include <cstdint>

// The bounds on the trainer's temporary memory.
namespace ballast::layout {

// A thread makes at most this many rows and columns of a matrix product at once, in this memory.
inline constexpr int64_t kMatmulRows = 516;
inline constexpr int64_t kMatmulColumns = 1024;
inline constexpr int64_t kMatmulScratchBytes = 4 << 20;

// Attention holds the scores of this many queries on each thread.
inline constexpr int64_t kQueriesPerBlock = 64;

// Gradient sums and migrations receive at most this much at once.
inline constexpr int64_t kCommChunkBytes = 16 << 20;

// Tokens whose logits exist at once: about 4 M logits, but enough rows for a fast product.
constexpr int64_t LossChunkRows(int64_t vocabulary) {
  return std::max<int64_t>(256, (int64_t{4} << 20) / vocabulary / 32 * 32);
}

}  // namespace ballast::layout
