#pragma once

#include <algorithm>
#include <cstdint>

namespace ballast::layout {

// The half-open interval [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool Contains(int64_t value) const { return begin <= value && value < end; }
  bool operator==(const Range&) const = default;
};

inline Range Intersect(Range a, Range b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// Splits [0, total) into `shards` contiguous shards and returns the one at `index`. Their sizes
// differ by at most 1, and none is larger than the first.
constexpr Range EvenShard(int64_t total, int64_t shards, int64_t index) {
  return {CeilDiv(total * index, shards), CeilDiv(total * (index + 1), shards)};
}

}  // namespace ballast::layout
