#pragma once

#include <cstdint>

#include "worker/trainer/kernels/cuda/bodies/thread.h"

namespace ballast::kernels::cuda {

// A team takes a row, and finds in each round the best column below the one before.
struct TopKKernel {
  static constexpr int kMostThreads = kBlockThreads;
  const float* scores;
  int64_t rows;
  int64_t width;
  int64_t k;
  int64_t* columns;

  constexpr int team() const { return TeamFor(layout::CeilDiv(width, 8)); }
  Grid grid() const { return GridOf(rows * team()); }

  // Orders by score, and then by the lower column. No two are equal, even among NaNs.
  static BALLAST_INLINE uint64_t SortKey(float score, int64_t column) {
    const auto bits = BitsAs<uint32_t>(score + 0.0F);  // The sum turns -0 into 0.
    const uint32_t ordered = bits >> 31 != 0 ? ~bits : bits | 1U << 31;
    return uint64_t{ordered} << 32 | (0x7FFFFFFFU - static_cast<uint32_t>(column));
  }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const int lanes = team();
    const int64_t row = IndexInGrid(thread) / lanes;
    const int lane = thread.index() % lanes;
    uint64_t last = ~uint64_t{0};
    for (int64_t round = 0; round < k; ++round) {
      uint64_t best = 0;
      for (int64_t column = lane; row < rows && column < width; column += lanes) {
        const uint64_t key = SortKey(scores[row * width + column], column);
        if (key < last && key > best) best = key;
      }
      last = ReduceInTeam(thread, lanes, best, Larger());
      if (row < rows && lane == 0)
        columns[row * k + round] = 0x7FFFFFFFU - static_cast<uint32_t>(last);
    }
  }
};

// A stable counting sort in one launch. Each group's block reads all the keys, which stay in the
// cache, and each of its warps takes an adjacent run of them. Block 0 also marks the keys of no
// group.
struct SortByGroupKernel {
  static constexpr int kMostThreads = kMaxBlockThreads;
  const int64_t* keys;
  int64_t count;
  int64_t groups;
  int64_t* row_of;
  int32_t* ends;

  Grid grid() const { return {groups, ThreadsFor(layout::CeilDiv(count, 16), kMaxBlockThreads)}; }

  static BALLAST_INLINE int Ones(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __popc(bits);
#else
    return __builtin_popcount(bits);
#endif
  }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const int64_t group = thread.block();
    const int warps = thread.threads() / kWarp;
    const int warp = thread.index() / kWarp;
    const int lane = thread.index() % kWarp;
    const int64_t run = layout::RoundUp(layout::CeilDiv(count, warps), kWarp);
    const int64_t begin = warp * run;
    const int64_t end = begin + run < count ? begin + run : count;

    int32_t lower = 0;
    int32_t equal = 0;
    for (int64_t i = begin + lane; i < end; i += kWarp) {
      const int64_t key = keys[i];
      lower += key >= 0 && key < group ? 1 : 0;
      equal += key == group ? 1 : 0;
      if (group == 0 && (key < 0 || key >= groups)) row_of[i] = -1;
    }
    lower = ReduceInTeam(thread, kWarp, lower, Plus());
    equal = ReduceInTeam(thread, kWarp, equal, Plus());
    auto* const lower_by_warp = static_cast<int32_t*>(thread.Shared());
    int32_t* const equal_by_warp = lower_by_warp + warps;
    if (lane == 0) {
      lower_by_warp[warp] = lower;
      equal_by_warp[warp] = equal;
    }
    thread.Barrier();

    int32_t next_row = 0;
    for (int other = 0; other < warps; ++other) {
      next_row += lower_by_warp[other] + (other < warp ? equal_by_warp[other] : 0);
    }
    if (warp == warps - 1 && lane == 0) ends[group] = next_row + equal;
    for (int64_t first = begin; equal > 0 && first < end; first += kWarp) {
      const bool is_own = first + lane < end && keys[first + lane] == group;
      const uint32_t own_lanes = thread.Ballot(is_own);
      if (is_own) row_of[first + lane] = next_row + Ones(own_lanes & ((1U << lane) - 1));
      next_row += Ones(own_lanes);
    }
  }
};

}  // namespace ballast::kernels::cuda
