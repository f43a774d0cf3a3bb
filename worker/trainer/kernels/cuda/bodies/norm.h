#pragma once

#include <cmath>
#include <cstdint>

#include "worker/trainer/kernels/cuda/bodies/pack.h"

namespace ballast::kernels::cuda {

struct RowMoments {
  float mean;  // It is 0 for RMSNorm.
  float inverse_deviation;

  BALLAST_INLINE float Unit(float x) const { return (x - mean) * inverse_deviation; }
};

// The input of a norm, of which a team takes one row. It reads the row several times, from the
// cache.
struct NormRows {
  Array input;
  Array weight;
  int64_t rows;
  int64_t width;
  float epsilon;
  bool centered;

  constexpr int team() const { return TeamFor(PacksIn(width)); }
  Grid grid() const { return GridOf(rows * team()); }
};

template <typename Thread>
class NormTeam {
 public:
  BALLAST_INLINE NormTeam(const NormRows& rows, Thread& thread)
      : rows_(rows), thread_(thread), lanes_(rows.team()), row_(IndexInGrid(thread) / lanes_) {}

  BALLAST_INLINE int64_t row() const { return row_; }
  BALLAST_INLINE bool leads() const { return row_ < rows_.rows && thread_.index() % lanes_ == 0; }

  // Calls `body(at, start, x)` for this lane's packs. `start` is the row's first element.
  template <typename Body>
  BALLAST_INLINE void ForEach(const Body& body) const {
    // A team past the last row has no packs, but takes part in its warp's shuffles.
    const int64_t start = row_ * rows_.width;
    ForEachPack(row_ < rows_.rows ? rows_.width : 0, thread_.index() % lanes_, lanes_,
                [&](PackAt at) { body(at, start, at.Load(rows_.input + start)); });
  }

  BALLAST_INLINE float Mean(float own_sum) const {
    return ReduceInTeam(thread_, lanes_, own_sum, Plus()) / static_cast<float>(rows_.width);
  }

  BALLAST_INLINE RowMoments Moments() const {
    float mean = 0;
    if (rows_.centered) {
      ForEach([&](PackAt, int64_t, const Pack<float>& x) {
        for (int i = 0; i < kPack; ++i) mean += x[i];
      });
      mean = Mean(mean);
    }
    float squares = 0;
    ForEach([&](PackAt at, int64_t, const Pack<float>& x) {
      for (int i = 0; i < kPack; ++i) {
        if (i < at.count) squares = fmaf(x[i] - mean, x[i] - mean, squares);
      }
    });
    return {mean, 1 / sqrtf(Mean(squares) + rows_.epsilon)};
  }

 private:
  const NormRows& rows_;
  Thread& thread_;
  int lanes_;
  int64_t row_;
};

struct NormKernel {
  static constexpr int kMostThreads = kBlockThreads;
  NormRows rows;
  Array bias;  // It may be null.
  Array output;

  Grid grid() const { return rows.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const NormTeam<Thread> team(rows, thread);
    const RowMoments moments = team.Moments();
    team.ForEach([&](PackAt at, int64_t start, Pack<float> x) {
      const Pack<float> weight = at.Load(rows.weight);
      const Pack<float> shift = bias ? at.Load(bias) : Pack<float>{};
      for (int i = 0; i < kPack; ++i) x[i] = moments.Unit(x[i]) * weight[i] + shift[i];
      at.Store(x, output + start);
    });
  }
};

// Computes the input's gradient, and leaves each row's moments for that of the weight.
struct NormBackwardKernel {
  static constexpr int kMostThreads = kBlockThreads;
  NormRows rows;
  Array output_gradient;
  Array input_gradient;
  RowMoments* moments_by_row;

  Grid grid() const { return rows.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const NormTeam<Thread> team(rows, thread);
    const RowMoments moments = team.Moments();
    if (team.leads()) moments_by_row[team.row()] = moments;
    const auto weighted_gradient = [&](PackAt at, int64_t start) {
      Pack<float> gradient = at.Load(output_gradient + start);
      const Pack<float> weight = at.Load(rows.weight);
      for (int i = 0; i < kPack; ++i) gradient[i] *= weight[i];
      return gradient;
    };
    float sum = 0;
    float along_input = 0;
    team.ForEach([&](PackAt at, int64_t start, const Pack<float>& x) {
      const Pack<float> weighted = weighted_gradient(at, start);
      for (int i = 0; i < kPack; ++i) {
        sum += weighted[i];
        along_input = fmaf(weighted[i], moments.Unit(x[i]), along_input);
      }
    });
    const float shift = rows.centered ? team.Mean(sum) : 0;
    const float slope = team.Mean(along_input);
    team.ForEach([&](PackAt at, int64_t start, Pack<float> x) {
      const Pack<float> weighted = weighted_gradient(at, start);
      for (int i = 0; i < kPack; ++i) {
        x[i] = (weighted[i] - fmaf(moments.Unit(x[i]), slope, shift)) * moments.inverse_deviation;
      }
      at.Store(x, input_gradient + start);
    });
  }
};

}  // namespace ballast::kernels::cuda
