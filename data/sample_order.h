#pragma once

#include <cstdint>

#include "layout/random_key.h"

namespace ballast::data {

// The image of `index` under a permutation of [0, count) that the key picks. It needs no table.
int64_t Permute(layout::RandomKey key, int64_t count, int64_t index);

// The epoch, counted from 0, that the n-th sample belongs to.
inline int64_t EpochOf(int64_t tokens, int64_t length, int64_t n) {
  return n / ((tokens - 1) / length);
}

// Where the n-th sample starts among `tokens` tokens, which are more than `length`.
//
// A sample is `length + 1` adjacent tokens, and may cross documents. Each epoch cuts the tokens
// into as many samples as fit, from an offset of its own, and visits each once in an order of its
// own. The result depends on the arguments alone, so a longer run begins with the same samples.
int64_t SampleStart(layout::RandomKey key, int64_t tokens, int64_t length, int64_t n);

}  // namespace ballast::data
