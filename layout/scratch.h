#pragma once

#include <algorithm>
#include <cstdint>

// The bounds on the trainer's temporary memory, which the trainer and the memory estimate share.
namespace ballast::layout {

// The largest output tile that one thread computes in a CPU matmul, and that thread's workspace.
inline constexpr int64_t kMatmulRows = 516;
inline constexpr int64_t kMatmulColumns = 1024;
inline constexpr int64_t kMatmulScratchBytes = 4 << 20;

// CPU attention holds the scores of this many queries at a time on each thread.
inline constexpr int64_t kQueriesPerBlock = 64;

// Reductions and expert migrations receive at most this many bytes at a time.
inline constexpr int64_t kCommChunkBytes = 16 << 20;

// How many tokens' logits the chunked cross-entropy holds at a time. That is about 4 M logits, but
// never too few rows for a fast matmul.
constexpr int64_t LossChunkRows(int64_t vocabulary) {
  return std::max<int64_t>(256, (int64_t{4} << 20) / vocabulary / 32 * 32);
}

}  // namespace ballast::layout
