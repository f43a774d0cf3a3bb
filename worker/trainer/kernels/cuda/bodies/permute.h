#pragma once

#include <cmath>
#include <cstdint>

#include "worker/trainer/kernels/arrays/matrix.h"
#include "worker/trainer/kernels/cuda/bodies/pack.h"

namespace ballast::kernels::cuda {

// The arguments of `Permute`, `Combine` and `RowDots`. No two threads write the same element, so
// none of them needs an atomic operation.
struct TokenRows {
  Matrix tokens;
  Matrix rows;
  const int64_t* row_of;
  int64_t choices;
  const float* weights;  // Null stands for weights of 1.

  constexpr MatrixPacks packs() const { return {tokens.rows, tokens.columns}; }

  // Calls `body(row, weight)` for each of a token's pairs that has a row.
  template <typename Body>
  BALLAST_INLINE void ForEachRow(int64_t token, const Body& body) const {
    for (int64_t pair = token * choices; pair < (token + 1) * choices; ++pair) {
      if (row_of[pair] >= 0)
        body(rows.At(row_of[pair], 0), weights != nullptr ? weights[pair] : 1.0F);
    }
  }
};

struct PermuteKernel {
  static constexpr int kMostThreads = kBlockThreads;
  TokenRows args;

  Grid grid() const { return args.packs().grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    args.packs().ForOwn(thread, [&](int64_t token, PackAt at) {
      const Pack<float> x = at.Load(args.tokens.At(token, 0));
      args.ForEachRow(token, [&](Array row, float weight) {
        Pack<float> scaled;
        for (int i = 0; i < kPack; ++i) scaled[i] = x[i] * weight;
        at.Store(scaled, row);
      });
    });
  }
};

struct CombineKernel {
  static constexpr int kMostThreads = kBlockThreads;
  TokenRows args;

  Grid grid() const { return args.packs().grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    args.packs().ForOwn(thread, [&](int64_t token, PackAt at) {
      Pack<float> sum{};
      args.ForEachRow(token, [&](Array row, float weight) {
        const Pack<float> x = at.Load(row);
        for (int i = 0; i < kPack; ++i) sum[i] = fmaf(weight, x[i], sum[i]);
      });
      at.Store(sum, args.tokens.At(token, 0));
    });
  }
};

// A team takes one pair.
struct RowDotsKernel {
  static constexpr int kMostThreads = kBlockThreads;
  TokenRows args;
  float* dots;

  constexpr int team() const { return TeamFor(PacksIn(args.tokens.columns)); }
  constexpr int64_t pairs() const { return args.tokens.rows * args.choices; }
  Grid grid() const { return GridOf(pairs() * team()); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const int lanes = team();
    const int64_t pair = IndexInGrid(thread) / lanes;
    const int64_t row = pair < pairs() ? args.row_of[pair] : -1;
    const int64_t token = pair / args.choices;
    float sum = 0;
    ForEachPack(row >= 0 ? args.tokens.columns : 0, thread.index() % lanes, lanes, [&](PackAt at) {
      const Pack<float> x = at.Load(args.rows.At(row, 0));
      const Pack<float> y = at.Load(args.tokens.At(token, 0));
      for (int i = 0; i < kPack; ++i) sum = fmaf(x[i], y[i], sum);
    });
    sum = ReduceInTeam(thread, lanes, sum, Plus());
    if (pair < pairs() && thread.index() % lanes == 0) dots[pair] = sum;
  }
};

}  // namespace ballast::kernels::cuda
