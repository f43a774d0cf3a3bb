#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "worker/trainer/kernels/cuda/bodies/pack.h"

namespace ballast::kernels::cuda {

// The rows of logits, of which a block takes one.
struct LogitRows {
  Array logits;
  int64_t rows;
  int64_t width;

  // The sum of a row's exponentials is `sum * exp(peak)`.
  struct Exponentials {
    float peak;
    float sum;
  };

  Grid grid() const { return {rows, ThreadsFor(PacksIn(width), kMaxBlockThreads)}; }

  // Calls `body(at, row, values)` for this thread's packs.
  template <typename Thread, typename Body>
  BALLAST_INLINE void ForEach(const Thread& thread, const Body& body) const {
    const Array row = logits + thread.block() * width;
    ForEachPack(width, thread.index(), thread.threads(),
                [&](PackAt at) { body(at, row, at.Load(row)); });
  }

  // It reads the row once, and rescales the sum whenever the peak rises.
  template <typename Thread>
  BALLAST_INLINE Exponentials Sum(Thread& thread) const {
    float peak = -FLT_MAX;
    float sum = 0;
    ForEach(thread, [&](PackAt at, Array, const Pack<float>& x) {
      const float before = peak;
      for (int i = 0; i < kPack; ++i) {
        if (i < at.count) peak = fmaxf(peak, x[i]);
      }
      sum *= expf(before - peak);
      for (int i = 0; i < kPack; ++i) {
        if (i < at.count) sum += expf(x[i] - peak);
      }
    });
    const float highest = ReduceInBlock(thread, peak, Larger());
    return {highest, ReduceInBlock(thread, sum * expf(peak - highest), Plus())};
  }
};

struct LogSumExpKernel {
  static constexpr int kMostThreads = kMaxBlockThreads;
  LogitRows rows;
  float* results;

  Grid grid() const { return rows.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const LogitRows::Exponentials own = rows.Sum(thread);
    if (thread.index() == 0) results[thread.block()] = own.peak + logf(own.sum);
  }
};

// Writes each row's loss, and replaces the logits by their gradient.
struct CrossEntropyKernel {
  static constexpr int kMostThreads = kMaxBlockThreads;
  LogitRows rows;
  const int64_t* labels;
  const float* other_ranks_lse;  // It is null if the vocabulary is not split.
  float gradient_scale;
  float* losses;

  Grid grid() const { return rows.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    LogitRows::Exponentials all = rows.Sum(thread);
    if (other_ranks_lse != nullptr) {
      const float others = other_ranks_lse[thread.block()];
      const float peak = fmaxf(all.peak, others);
      all = {peak, all.sum * expf(all.peak - peak) + expf(others - peak)};
    }
    const int64_t label = labels[thread.block()];
    if (thread.index() == 0 && (label < 0 || label >= rows.width)) losses[thread.block()] = 0;
    const float factor = gradient_scale / all.sum;
    rows.ForEach(thread, [&](PackAt at, Array row, Pack<float> x) {
      for (int i = 0; i < kPack; ++i) {
        const bool is_label = i < at.count && at.index + i == label;
        if (is_label) losses[thread.block()] = all.peak - x[i] + logf(all.sum);
        x[i] = (expf(x[i] - all.peak) - (is_label ? all.sum : 0)) * factor;
      }
      at.Store(x, row);
    });
  }
};

}  // namespace ballast::kernels::cuda
