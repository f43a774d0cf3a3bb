#pragma once

#include <algorithm>
#include <cstdint>

#include "layout/range.h"
#include "layout/state_layout.h"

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

// A save copies from a GPU in pieces of at most this many elements, into slabs of pinned memory.
// The slabs' size is a power of two, to which libtorch would round any other.
inline constexpr int64_t kPinnedPieceElements = 16 << 20;
inline constexpr int64_t kPinnedSlabBytes = 512 << 20;

// How many elements a restore, a digest or Muon converts at a time, in whole blocks. Each piece
// makes temporaries, and may cost a GPU a wait.
constexpr int64_t ElementsConvertedAtOnce(bool on_gpu) { return on_gpu ? 4 << 20 : 32 << 10; }

// The elements of offloaded optimizer state that pass through a GPU at a time, in whole blocks.
// Three such parts are there at once: one arriving, one being updated and one leaving.
inline constexpr int kOffloadedPartsOnDevice = 3;
constexpr int64_t OffloadedPartElements(int64_t owned_elements, int64_t parts) {
  return RoundUp(std::clamp<int64_t>(CeilDiv(owned_elements, parts), 1, 64 << 20), kBlockElements);
}

// How many tokens' logits the chunked cross-entropy holds at a time. That is about 4 M logits on
// the CPU and 256 M on a GPU, but never so few rows that adding to the weight's gradient dominates.
constexpr int64_t LossChunkRows(int64_t vocabulary, bool on_gpu = false) {
  return on_gpu ? std::max<int64_t>(4096, (int64_t{256} << 20) / vocabulary / 1024 * 1024)
                : std::max<int64_t>(256, (int64_t{4} << 20) / vocabulary / 32 * 32);
}

}  // namespace ballast::layout
