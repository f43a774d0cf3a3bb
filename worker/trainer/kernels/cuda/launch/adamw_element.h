#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "worker/trainer/kernels/arrays/adamw_arrays.h"

#ifdef __CUDACC__
#define BALLAST_LANE_INLINE __host__ __device__ inline
#else
#define BALLAST_LANE_INLINE inline
#endif

// What a GPU's thread does to one element. It is standard C++, so that the CPU's tests run it too.
namespace ballast::kernels::cuda {

// The arithmetic that is included below is shared with the CPU, where `Floats` is a SIMD vector.
using Floats = float;
BALLAST_LANE_INLINE float Splat(float value) { return value; }
BALLAST_LANE_INLINE float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
BALLAST_LANE_INLINE float NegMulAdd(float a, float b, float c) { return fmaf(-a, b, c); }
BALLAST_LANE_INLINE float Sqrt(float value) { return sqrtf(value); }
#include "worker/trainer/kernels/arrays/adamw_arithmetic.inc"

// Device code has no std::bit_cast in every version of nvcc.
template <typename To, typename From>
BALLAST_LANE_INLINE To BitsAs(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename Element>
BALLAST_LANE_INLINE Element& At(void* array, int64_t index) {
  return static_cast<Element*>(array)[index];
}

BALLAST_LANE_INLINE float Load(void* array, bool bf16, int64_t index) {
  return bf16 ? BitsAs<float>(uint32_t{At<uint16_t>(array, index)} << 16) : At<float>(array, index);
}

BALLAST_LANE_INLINE float LoadMaster(const AdamWArrays& arrays, int64_t index) {
  if (arrays.master != nullptr) return arrays.master[index];
  if (arrays.residual == nullptr) return At<float>(arrays.weight.data, index);
  const uint32_t high = At<uint16_t>(arrays.weight.data, index);
  return BitsAs<float>((high << 16 | arrays.residual[index]) - kBf16HalfUlp);
}

BALLAST_LANE_INLINE void StoreMaster(float master, const AdamWArrays& arrays, int64_t index) {
  if (!arrays.weight.bf16) {
    At<float>(arrays.weight.data, index) = master;
    return;
  }
  const uint32_t bits = BitsAs<uint32_t>(master) + kBf16HalfUlp;
  At<uint16_t>(arrays.weight.data, index) = static_cast<uint16_t>(bits >> 16);
  if (arrays.residual != nullptr) {
    arrays.residual[index] = static_cast<uint16_t>(bits);
  } else {
    arrays.master[index] = master;
  }
}

BALLAST_LANE_INLINE float LoadMoment(const RawStateTensor& moment, bool is_signed, int64_t index) {
  if (moment.format != layout::StateFormat::kFp8) {
    return Load(moment.values, moment.format == layout::StateFormat::kBf16, index);
  }
  return BitsAs<float>(layout::Fp8Bits(At<uint8_t>(moment.values, index),
                                       moment.bases[index / layout::kBlockElements], is_signed));
}

// A moment rounded to a level (layout/state_format.h). Storing it needs its block's highest level.
struct Fp8Level {
  int32_t level = 0;
  bool negative = false;
};

// Stores an fp32 or bf16 moment at once. An 8-bit one is returned, for `StoreFp8`.
BALLAST_LANE_INLINE Fp8Level RoundMoment(float value, uint32_t noise, const RawStateTensor& moment,
                                         int64_t index) {
  const auto bits = BitsAs<uint32_t>(value);
  if (moment.format == layout::StateFormat::kFp32) {
    At<float>(moment.values, index) = value;
  } else if (moment.format == layout::StateFormat::kBf16) {
    At<uint16_t>(moment.values, index) = static_cast<uint16_t>((bits + (noise & 0xFFFF)) >> 16);
  }
  const uint32_t rounded = bits + (noise & ((1U << layout::kFp8DroppedBits) - 1));
  return {static_cast<int32_t>(rounded << 1 >> (layout::kFp8DroppedBits + 1)), rounded >> 31 != 0};
}

// Call it only once the whole block has been read, since its first element writes the new base.
BALLAST_LANE_INLINE void StoreFp8(Fp8Level own, int32_t highest_level, const RawStateTensor& moment,
                                  bool is_signed, int64_t index) {
  const int32_t base = std::max(0, highest_level - layout::Fp8TopCode(is_signed));
  if (index % layout::kBlockElements == 0)
    moment.bases[index / layout::kBlockElements] = static_cast<int16_t>(base);
  const auto code = static_cast<uint32_t>(std::max(0, own.level - base));
  At<uint8_t>(moment.values, index) =
      static_cast<uint8_t>(own.negative ? code | layout::kFp8SignBit : code);
}

struct Fp8Levels {
  Fp8Level first;
  Fp8Level second;
};

// Does all of an element's update, except that it does not store 8-bit moments.
BALLAST_LANE_INLINE Fp8Levels UpdateElement(const AdamWArrays& arrays, const AdamWConstants& c,
                                            int64_t index) {
  const AdamWState now =
      Step(c, Load(arrays.gradient.data, arrays.gradient.bf16, index),
           {LoadMoment(arrays.first_moment, true, index),
            LoadMoment(arrays.second_moment, false, index), LoadMaster(arrays, index)});
  StoreMaster(now.master, arrays, index);
  if (arrays.ema != nullptr) arrays.ema[index] = UpdatedEma(c, arrays.ema[index], now.master);
  const uint32_t noise = c.rounding_key.Bits(static_cast<uint32_t>(c.first_index + index));
  return {RoundMoment(now.first, noise, arrays.first_moment, index),
          RoundMoment(now.second, layout::Mix32(noise), arrays.second_moment, index)};
}

}  // namespace ballast::kernels::cuda

#undef BALLAST_LANE_INLINE
