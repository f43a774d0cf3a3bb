#pragma once

#include <cstdint>

namespace ballast::kernels {

inline constexpr int kExactSumWords = 256;
inline constexpr int kFractionBits = 23;

// A non-negative float as `ExactSum` holds it: an integer, to be added to the word of its exponent.
struct ExactTerm {
  uint32_t word;
  uint32_t value;
};

constexpr ExactTerm ExactTermOf(uint32_t bits) {
  const uint32_t exponent = (bits >> kFractionBits) & 0xFFU;
  const uint32_t fraction = bits & ((1U << kFractionBits) - 1);
  // Subnormal numbers have the scale of exponent 1, and no leading one.
  return exponent > 0 ? ExactTerm{exponent, fraction | 1U << kFractionBits}
                      : ExactTerm{1, fraction};
}

}  // namespace ballast::kernels
