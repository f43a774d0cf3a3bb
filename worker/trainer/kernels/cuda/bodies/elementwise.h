#pragma once

#include <cmath>
#include <cstdint>

#include "layout/model_shape.h"
#include "worker/trainer/kernels/arrays/array.h"
#include "worker/trainer/kernels/cuda/bodies/pack.h"

namespace ballast::kernels::cuda {

// Each activation is x times a gate.
struct Gate {
  float value;
  float slope;
};

BALLAST_INLINE Gate Sigmoid(float x) {
  const float value = 1 / (1 + expf(-x));
  return {value, value * (1 - value)};
}

BALLAST_INLINE Gate GateOf(layout::Activation activation, float x) {
  if (activation == layout::Activation::kSwiglu) return Sigmoid(x);
  if (activation == layout::Activation::kSquaredRelu) return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0};
  if (activation == layout::Activation::kQuickGeglu) {
    const Gate gate = Sigmoid(layout::kQuickGeluFactor * x);
    return {gate.value, layout::kQuickGeluFactor * gate.slope};
  }
  if (activation == layout::Activation::kGelu || activation == layout::Activation::kGeglu) {
    return {0.5F + 0.5F * erff(x * 0.7071067812F), 0.3989422804F * expf(-0.5F * x * x)};
  }
  // (1 + tanh u) / 2 is sigmoid(2u).
  constexpr float kLinear = 2 * 0.7978845608F;
  constexpr float kCubic = kLinear * 0.044715F;
  const Gate gate = Sigmoid(x * (kCubic * x * x + kLinear));
  return {gate.value, gate.slope * (3 * kCubic * x * x + kLinear)};
}

// The forward pass writes `output`. The backward pass reads the gradient from there, and replaces
// `input` by its own.
template <bool kBackward>
struct ActivationKernel {
  static constexpr int kMostThreads = kBlockThreads;
  layout::ActivationSpec activation;
  MatrixPacks packs;  // Of the output.
  Array input;
  Array output;

  Grid grid() const { return packs.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    packs.ForOwn(thread, [&](int64_t row, PackAt at) {
      const bool gated = activation.kind >= layout::Activation::kSwiglu;
      const Array inputs = input + row * packs.width * (gated ? 2 : 1);
      Pack<float> x = at.Load(inputs);
      Pack<float> up =
          gated ? at.Load(inputs + packs.width) : Pack<float>{{1, 1, 1, 1, 1, 1, 1, 1}};
      const Pack<float> gradient = kBackward ? at.Load(output + row * packs.width) : Pack<float>{};
      for (int i = 0; i < kPack; ++i) {
        const bool clamps_gate = gated && x[i] > activation.clamp;
        const bool clamps_up = gated && fabsf(up[i]) > activation.clamp;
        const float own = clamps_gate ? activation.clamp : x[i];
        const float factor = (clamps_up ? copysignf(activation.clamp, up[i]) : up[i]) +
                             (gated ? activation.offset : 0);
        const Gate gate = GateOf(activation.kind, own);
        if constexpr (kBackward) {
          up[i] = clamps_up ? 0 : gradient[i] * own * gate.value;
          x[i] = clamps_gate ? 0 : gradient[i] * factor * (own * gate.slope + gate.value);
        } else {
          x[i] = own * gate.value * factor;
        }
      }
      at.Store(x, kBackward ? inputs : output + row * packs.width);
      if (kBackward && gated) at.Store(up, inputs + packs.width);
    });
  }
};

struct DropoutAddKernel {
  static constexpr int kMostThreads = kBlockThreads;
  MatrixPacks packs;
  RowDropout dropout;  // Its key is that of the whole tensor.
  int64_t first_row;
  Array input;
  Array residual;  // It may be null.
  Array output;

  Grid grid() const { return packs.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    packs.ForOwn(thread, [&](int64_t row, PackAt at) {
      const int64_t start = row * packs.width;
      Pack<float> x = at.Load(input + start);
      if (dropout.threshold > 0) {
        const layout::RandomKey key = dropout.key.With(first_row + row);
        for (int i = 0; i < kPack; ++i) {
          x[i] *= key.Bits(static_cast<uint32_t>(at.index + i)) >= dropout.threshold ? dropout.scale
                                                                                     : 0;
        }
      }
      if (residual) {
        const Pack<float> added = at.Load(residual + start);
        for (int i = 0; i < kPack; ++i) x[i] += added[i];
      }
      at.Store(x, output + start);
    });
  }
};

// Applies RoPE to the pairs (i, i + half) of each head.
struct RopeKernel {
  static constexpr int kMostThreads = kBlockThreads;
  MatrixPacks packs;  // [tokens * heads, half]
  int64_t heads;
  int64_t sequence;
  const int64_t* positions;  // If it is null, each sample counts from 0.
  Array cosines;
  Array sines;
  float direction;
  Array input;
  Array output;

  Grid grid() const { return packs.grid(); }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    packs.ForOwn(thread, [&](int64_t head, PackAt at) {
      const int64_t half = packs.width;
      const int64_t token = head / heads;
      const int64_t angles = (positions != nullptr ? positions[token] : token % sequence) * half;
      const Pack<float> cosine = at.Load(cosines + angles);
      const Pack<float> sine = at.Load(sines + angles);
      Pack<float> first = at.Load(input + 2 * head * half);
      Pack<float> second = at.Load(input + (2 * head + 1) * half);
      for (int i = 0; i < kPack; ++i) {
        const float rotated = first[i] * cosine[i] - second[i] * sine[i] * direction;
        second[i] = second[i] * cosine[i] + first[i] * sine[i] * direction;
        first[i] = rotated;
      }
      at.Store(first, output + 2 * head * half);
      at.Store(second, output + (2 * head + 1) * half);
    });
  }
};

}  // namespace ballast::kernels::cuda
