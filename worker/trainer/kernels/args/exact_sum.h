#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "worker/trainer/kernels/arrays/exact_term.h"

namespace ballast::kernels {

// A sum of non-negative floats without rounding, so that their order cannot matter. It keeps one
// 64-bit integer, a word, for each exponent, and has room for 2^39 terms.
class ExactSum {
 public:
  static constexpr int kWords = kExactSumWords;

  void Add(float term);

  // Adding two sums word by word gives the sum of all their terms.
  std::span<const int64_t, kWords> words() const { return words_; }
  void AddWords(std::span<const int64_t> words);

  // Returns infinity if any term was not finite.
  double Value() const;

 private:
  std::array<int64_t, kWords> words_{};
};

}  // namespace ballast::kernels
