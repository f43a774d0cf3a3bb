#pragma once

#include <cmath>
#include <cstdint>

#include "layout/state_layout.h"
#include "worker/trainer/kernels/arrays/exact_term.h"
#include "worker/trainer/kernels/cuda/bodies/norm.h"
#include "worker/trainer/kernels/cuda/bodies/pack.h"

namespace ballast::kernels::cuda {

// The first of the two steps of a sum over rows: it sums each run of `kRows` rows. For the gradient
// of a norm's weight, each value is first multiplied by the normalized input.
struct PartialColumnSumsKernel {
  static constexpr int kMostThreads = kBlockThreads;
  static constexpr int64_t kRows = 32;
  MatrixPacks packs;  // Of `sums`.
  int64_t rows;
  Array matrix;
  Array norm_input;  // These two are null for a plain sum.
  const RowMoments* moments_by_row;
  Array sums;

  Grid grid() const { return packs.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    packs.ForOwn(thread, [&](int64_t run, PackAt at) {
      Pack<float> sum{};
      for (int64_t row = run * kRows; row < (run + 1) * kRows && row < rows; ++row) {
        Pack<float> values = at.Load(matrix + row * packs.width);
        if (norm_input) {
          const Pack<float> x = at.Load(norm_input + row * packs.width);
          const RowMoments moments = moments_by_row[row];
          for (int i = 0; i < kPack; ++i) values[i] *= moments.Unit(x[i]);
        }
        for (int i = 0; i < kPack; ++i) sum[i] += values[i];
      }
      at.Store(sum, sums + run * packs.width);
    });
  }
};

// The second step: a block adds up one pack of columns, and adds that to `total`.
struct AddColumnSumsKernel {
  static constexpr int kMostThreads = kBlockThreads;
  int64_t rows;
  int64_t width;
  Array matrix;
  Array total;

  Grid grid() const { return {PacksIn(width), ThreadsFor(rows)}; }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const PackAt at(thread.block(), width);
    Pack<float> sum{};
    for (int64_t row = thread.index(); row < rows; row += thread.threads()) {
      const Pack<float> values = at.Load(matrix + row * width);
      for (int i = 0; i < kPack; ++i) sum[i] += values[i];
    }
    BALLAST_UNROLL
    for (int i = 0; i < kPack; ++i) sum[i] = ReduceInBlock(thread, sum[i], Plus());
    if (thread.index() == 0) at.Add(sum, total);
  }
};

// Adds each group's row of `terms` to that of `totals`. It skips the empty groups, for which a
// grouped matmul leaves its result undefined.
struct AddToGroupsKernel {
  static constexpr int kMostThreads = kBlockThreads;
  MatrixPacks packs;  // Of `terms`.
  const int32_t* ends;
  Array terms;
  Array totals;
  int64_t totals_stride;

  Grid grid() const { return packs.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    packs.ForOwn(thread, [&](int64_t group, PackAt at) {
      if (ends[group] == (group == 0 ? 0 : ends[group - 1])) return;
      at.Add(at.Load(terms + group * packs.width), totals + group * totals_stride);
    });
  }
};

// Adds the squares of many vectors to the words of an `ExactSum`.
struct SumOfSquaresKernel {
  static constexpr int kMostThreads = kBlockThreads;
  struct Part {
    int64_t first_tile;
    int64_t count;
    Array values;
  };
  const Part* parts;
  int64_t part_count;
  int64_t tiles;
  int64_t* words;

  // A block takes many tiles, so that few blocks contend for the words.
  Grid grid() const { return {std::min<int64_t>(layout::CeilDiv(tiles, 4), 2048), kBlockThreads}; }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    static_assert(kExactSumWords == kBlockThreads && kExactSumWords * 8 <= kSharedBytes);
    constexpr int kTeam = layout::kBlockElements / kPack;
    auto* const own_words = static_cast<int64_t*>(thread.Shared());
    own_words[thread.index()] = 0;
    thread.Barrier();
    for (int64_t tile = thread.block(); tile < tiles; tile += thread.blocks()) {
      const Part& part = PartOfTile(parts, part_count, tile);
      const PackAt at((tile - part.first_tile) * kBlockThreads + thread.index(), part.count);
      const Pack<float> values = at.Load(part.values);
      float sum = 0;
      for (int i = 0; i < kPack; ++i) sum = fmaf(values[i], values[i], sum);
      const ExactTerm term =
          ExactTermOf(BitsAs<uint32_t>(ReduceInTeam(thread, kTeam, sum, Plus())));
      if (thread.index() % kTeam == 0) thread.AtomicAdd(&own_words[term.word], term.value);
    }
    thread.Barrier();
    const int64_t own = own_words[thread.index()];
    if (own != 0) thread.AtomicAdd(&words[thread.index()], own);
  }
};

}  // namespace ballast::kernels::cuda
