#include "worker/trainer/kernels/args/exact_sum.h"

#include <bit>
#include <cmath>
#include <limits>

namespace ballast::kernels {
namespace {

constexpr int kExponentBias = 127;
constexpr int kNotFinite = 255;

}  // namespace

void ExactSum::Add(float term) {
  const auto [word, value] = ExactTermOf(std::bit_cast<uint32_t>(term));
  words_[word] += value;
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
