#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

namespace ballast::safetensors {

inline float WidenF16(uint32_t half) {
  const uint32_t rest = half & 0x7FFF;
  // The exponent's bias changes from 15 to 127. Infinity and NaN keep an exponent of all ones.
  uint32_t bits = (rest << 13) + (rest >= 0x7C00 ? 224U << 23 : 112U << 23);
  if (rest < 0x400) bits = std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>((half & 0x8000) << 16 | bits);
}

// Converts bf16 or fp16 numbers to fp32, which is exact.
inline void WidenHalves(std::span<const uint16_t> halves, bool is_bf16, std::span<float> values) {
  if (is_bf16) {
    std::ranges::transform(halves, values.begin(),
                           [](uint32_t half) { return std::bit_cast<float>(half << 16); });
  } else {
    std::ranges::transform(halves, values.begin(), [](uint32_t half) { return WidenF16(half); });
  }
}

}  // namespace ballast::safetensors
