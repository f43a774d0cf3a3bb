#pragma once

#include <bit>
#include <cstdint>

#include "layout/state_layout.h"

namespace ballast::layout {

// How an array of optimizer state is stored between steps. bf16 and fp8 round stochastically.
enum class StateFormat {
  kFp32,
  kBf16,
  kFp8,  // It takes a byte for each element, and a 16-bit base for each block of `kBlockElements`.
};

// An 8-bit Adam moment is an fp32 rounded to three fraction bits. Its exponent and fraction form a
// level from 0 to 2047, and its byte holds a code: how far that level lies above its block's base.
// The base gives the block's highest level the highest code. Since the levels are absolute, a new
// base rounds nothing again, so a moment that changes slowly stays accurate.
//
// A first moment has a sign and 7 bits, as E4M3 has, and the code 0 means zero. A second moment has
// 8 unsigned bits, which span a factor of 2^32, and the code 0 means the base. A second moment that
// is too small is therefore rounded up to the base, and never flushed to zero.
inline constexpr int kFp8DroppedBits = 20;
inline constexpr uint32_t kFp8SignBit = 0x80;
constexpr int32_t Fp8TopCode(bool is_signed) { return is_signed ? 0x7F : 0xFF; }

// Decodes an 8-bit moment into the bits of its fp32 value.
constexpr uint32_t Fp8Bits(uint8_t byte, int16_t base, bool is_signed) {
  const int32_t code = byte & Fp8TopCode(is_signed);
  const auto level = static_cast<uint32_t>(is_signed && code == 0 ? 0 : code + base);
  const uint32_t sign = is_signed ? (byte & kFp8SignBit) << 24 : 0;
  return sign | level << kFp8DroppedBits;
}

constexpr float WidenFp8(uint8_t byte, int16_t base, bool is_signed) {
  return std::bit_cast<float>(Fp8Bits(byte, base, is_signed));
}

// The size of an array of `elements`, which must be a multiple of `kBlockElements`.
constexpr int64_t StateBytes(StateFormat format, int64_t elements) {
  if (format == StateFormat::kFp8) return elements + 2 * (elements / kBlockElements);
  return elements * (format == StateFormat::kBf16 ? 2 : 4);
}

}  // namespace ballast::layout
