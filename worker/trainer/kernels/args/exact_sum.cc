#include "worker/trainer/kernels/args/exact_sum.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace ballast::kernels {
namespace {

constexpr int kExponentBias = 127;
constexpr int kNotFinite = 255;

}  // namespace

void ExactSum::Add(float term) {
  const auto bits = std::bit_cast<uint32_t>(term);
  const uint32_t exponent = (bits >> kFractionBits) & 0xFFU;
  const uint32_t leading_one = exponent > 0 ? 1U << kFractionBits : 0;
  // Subnormal numbers have the scale of exponent 1.
  words_[std::max(exponent, 1U)] += leading_one | (bits & ((1U << kFractionBits) - 1));
}

void ExactSum::AddWords(std::span<const int64_t> words) {
  for (int i = 0; i < kWords; ++i) words_[i] += words[i];
}

double ExactSum::Value() const {
  if (words_[kNotFinite] != 0) return std::numeric_limits<double>::infinity();
  double value = 0;
  for (int exponent = 1; exponent < kNotFinite; ++exponent) {
    value +=
        std::ldexp(static_cast<double>(words_[exponent]), exponent - kExponentBias - kFractionBits);
  }
  return value;
}

}  // namespace ballast::kernels
