#include "data/sample_order.h"

#include <bit>
#include <utility>

namespace ballast::data {

// A Feistel network permutes the numbers below a power of four. Applying it again until the result
// is in range leaves a permutation of the range.
int64_t Permute(layout::RandomKey key, int64_t count, int64_t index) {
  constexpr uint64_t kRounds = 6;
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (key.With(round).With(right).value & mask));
    }
    value = left << half_bits | right;
  } while (std::cmp_greater_equal(value, count));
  return static_cast<int64_t>(value);
}

int64_t SampleStart(layout::RandomKey key, int64_t tokens, int64_t length, int64_t n) {
  const int64_t per_epoch = (tokens - 1) / length;
  const auto left_over = static_cast<uint64_t>((tokens - 1) % length);
  const layout::RandomKey epoch = key.With(EpochOf(tokens, length, n));
  const auto offset = static_cast<int64_t>(epoch.With("offset").value % (left_over + 1));
  return offset + Permute(epoch, per_epoch, n % per_epoch) * length;
}

}  // namespace ballast::data
