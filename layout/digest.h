#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

#include "layout/random_key.h"

namespace ballast::layout {

// The term of a model's digest for the elements of one logical tensor from `first` on: a sum,
// modulo 2^64, of one hash for each. The hash takes the name, the index and the bits, so the sum of
// all terms does not depend on how the tensors are cut.
inline uint64_t DigestOf(std::string_view name, int64_t first, std::span<const float> values) {
  const uint64_t key = RandomKey{}.With(name).value;
  auto index = static_cast<uint64_t>(first);
  uint64_t sum = 0;
  for (const float value : values) {
    sum += Mix64(key ^ (index++ << 32 | std::bit_cast<uint32_t>(value)));
  }
  return sum;
}

}  // namespace ballast::layout
