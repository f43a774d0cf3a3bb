#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

#include "layout/random_key.h"

namespace ballast::layout {

// A model's digest is a checksum: the sum, modulo 2^64, of a hash of each element's logical tensor
// name, index and bits. It therefore does not depend on how the tensors are sharded. This returns
// the part of that sum for `values`, which are the elements of tensor `name` from index `first` on.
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
