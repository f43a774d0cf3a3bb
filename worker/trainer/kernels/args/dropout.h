#pragma once

#include <cstdint>

#include "layout/random_key.h"
#include "worker/trainer/kernels/arrays/array.h"

namespace ballast::kernels {

// A dropout mask that is a function of a random key, the row and the column, so it is never stored.
// Rows and heads are numbered as if one rank ran the job, so no parallel layout changes the mask.
struct Dropout {
  double rate = 0;
  layout::RandomKey key;
  int64_t first_row = 0;   // The global number of the tensor's first row.
  int64_t first_head = 0;  // In attention, the global number of this rank's first query head.

  // Returns the mask of one row of the tensor.
  RowDropout Row(int64_t row) const {
    if (rate == 0) return {};
    return {key.With(first_row + row), static_cast<uint32_t>(rate * 0x1p32),
            static_cast<float>(1 / (1 - rate))};
  }

  // Returns the mask of one of this rank's attention heads.
  Dropout ForHead(int64_t head) const {
    return {rate, key.With(first_head + head), first_row, first_head};
  }
};

}  // namespace ballast::kernels
