#pragma once

#include <cmath>
#include <cstdint>

#include "layout/state_format.h"
#include "layout/state_layout.h"
#include "worker/trainer/kernels/arrays/adamw_arrays.h"
#include "worker/trainer/kernels/cuda/bodies/pack.h"

namespace ballast::kernels::cuda {

// The arithmetic that is included below is shared with the CPU, where `Floats` is a SIMD vector.
using Floats = float;
BALLAST_INLINE float Splat(float value) { return value; }
BALLAST_INLINE float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
BALLAST_INLINE float NegMulAdd(float a, float b, float c) { return fmaf(-a, b, c); }
BALLAST_INLINE float Sqrt(float value) { return sqrtf(value); }

#include "worker/trainer/kernels/arrays/adamw_arithmetic.inc"

BALLAST_INLINE Pack<float> LoadMasters(const AdamWArrays& arrays, PackAt at) {
  if (arrays.residual == nullptr)
    return at.Load(arrays.master != nullptr ? Array(arrays.master) : arrays.weight);
  const Pack<uint16_t> high = at.LoadAs<uint16_t>(arrays.weight.data);
  const Pack<uint16_t> low = at.LoadAs<uint16_t>(arrays.residual);
  Pack<float> masters;
  for (int i = 0; i < kPack; ++i)
    masters[i] = BitsAs<float>((uint32_t{high[i]} << 16 | low[i]) - kBf16HalfUlp);
  return masters;
}

BALLAST_INLINE void StoreMasters(const Pack<float>& masters, const AdamWArrays& arrays, PackAt at) {
  if (!arrays.weight.bf16) return at.Store(masters, arrays.weight);
  Pack<uint16_t> high;
  Pack<uint16_t> low;
  for (int i = 0; i < kPack; ++i) {
    const uint32_t bits = BitsAs<uint32_t>(masters[i]) + kBf16HalfUlp;
    high[i] = static_cast<uint16_t>(bits >> 16);
    low[i] = static_cast<uint16_t>(bits);
  }
  at.StoreAs(high, arrays.weight.data);
  arrays.residual != nullptr ? at.StoreAs(low, arrays.residual)
                             : at.StoreAs(masters, arrays.master);
}

BALLAST_INLINE Pack<float> LoadMoments(const RawStateTensor& moment, bool is_signed, PackAt at) {
  if (moment.format != layout::StateFormat::kFp8) {
    return at.Load({moment.values, moment.format == layout::StateFormat::kBf16});
  }
  const Pack<uint8_t> codes = at.LoadAs<uint8_t>(moment.values);
  const int16_t base = at.count > 0 ? moment.bases[at.index / layout::kBlockElements] : int16_t{0};
  Pack<float> values;
  for (int i = 0; i < kPack; ++i)
    values[i] = BitsAs<float>(layout::Fp8Bits(codes[i], base, is_signed));
  return values;
}

// Rounds stochastically, by adding `noise(i)` to the bits that are dropped. The whole warp calls
// it, because an 8-bit moment needs the highest level (layout/state_format.h) of its team's block.
template <typename Thread, typename Noise>
BALLAST_INLINE void StoreMoments(Thread& thread, const Pack<float>& values, const Noise& noise,
                                 const RawStateTensor& moment, bool is_signed, PackAt at) {
  if (moment.format == layout::StateFormat::kFp32) return at.StoreAs(values, moment.values);
  if (moment.format == layout::StateFormat::kBf16) {
    Pack<uint16_t> halves;
    for (int i = 0; i < kPack; ++i) {
      halves[i] = static_cast<uint16_t>((BitsAs<uint32_t>(values[i]) + (noise(i) & 0xFFFF)) >> 16);
    }
    return at.StoreAs(halves, moment.values);
  }
  const auto level = [](uint32_t bits) {
    return static_cast<int32_t>(bits << 1 >> (layout::kFp8DroppedBits + 1));
  };
  Pack<uint32_t> rounded;
  int32_t highest = 0;
  for (int i = 0; i < kPack; ++i) {
    rounded[i] = BitsAs<uint32_t>(values[i]) + (noise(i) & ((1U << layout::kFp8DroppedBits) - 1));
    if (i < at.count) highest = Larger()(highest, level(rounded[i]));
  }
  // After these shuffles, every lane has read the old base.
  highest = ReduceInTeam(thread, layout::kBlockElements / kPack, highest, Larger());
  const int32_t base = Larger()(0, highest - layout::Fp8TopCode(is_signed));
  if (at.count > 0 && at.index % layout::kBlockElements == 0) {
    moment.bases[at.index / layout::kBlockElements] = static_cast<int16_t>(base);
  }
  Pack<uint8_t> codes;
  for (int i = 0; i < kPack; ++i) {
    const auto code = static_cast<uint32_t>(Larger()(0, level(rounded[i]) - base));
    codes[i] = static_cast<uint8_t>(rounded[i] >> 31 != 0 ? code | layout::kFp8SignBit : code);
  }
  at.StoreAs(codes, moment.values);
}

// Updates many tensors in one launch. A block takes one tile.
struct AdamWKernel {
  static constexpr int kMostThreads = kBlockThreads;
  struct Part {
    int64_t first_tile;
    int64_t count;
    AdamWArrays arrays;
    AdamWConstants constants;
  };
  const Part* parts;
  int64_t part_count;
  int64_t tiles;

  Grid grid() const { return {tiles, kBlockThreads}; }

  template <typename Thread>
  BALLAST_INLINE void Run(Thread& thread) const {
    const Part part = PartOfTile(parts, part_count, thread.block());
    const AdamWArrays& arrays = part.arrays;
    const AdamWConstants& c = part.constants;
    const PackAt at((thread.block() - part.first_tile) * kBlockThreads + thread.index(),
                    part.count);
    const Pack<float> gradients = at.Load(arrays.gradient);
    Pack<float> first = LoadMoments(arrays.first_moment, true, at);
    Pack<float> second = LoadMoments(arrays.second_moment, false, at);
    Pack<float> masters = LoadMasters(arrays, at);
    BALLAST_UNROLL
    for (int i = 0; i < kPack; ++i) {
      const AdamWState now = Step(c, gradients[i], {first[i], second[i], masters[i]});
      first[i] = now.first;
      second[i] = now.second;
      masters[i] = now.master;
    }
    StoreMasters(masters, arrays, at);
    const auto noise = [&](int i) {
      return c.rounding_key.Bits(static_cast<uint32_t>(c.first_index + at.index + i));
    };
    StoreMoments(thread, first, noise, arrays.first_moment, true, at);
    StoreMoments(
        thread, second, [&](int i) { return layout::Mix32(noise(i)); }, arrays.second_moment, false,
        at);
    if (arrays.ema == nullptr) return;
    Pack<float> ema = at.Load(arrays.ema);
    for (int i = 0; i < kPack; ++i) ema[i] = UpdatedEma(c, ema[i], masters[i]);
    at.Store(ema, arrays.ema);
  }
};

}  // namespace ballast::kernels::cuda
