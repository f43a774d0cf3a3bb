#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "layout/random_key.h"
#include "worker/trainer/kernels/args/dropout.h"

namespace ballast::kernels::reference {

// Returns `key.Bits(i)` for `count` indices from `first` on. ATen has little unsigned arithmetic,
// so each 32-bit word is the low half of an int64.
at::Tensor RandomWords(layout::RandomKey key, int64_t first, int64_t count, at::Device device);

// Applies `layout::Mix32` to each such word.
at::Tensor MixWords(at::Tensor words);

// Returns the dropout mask of the given rows as fp32 factors, each 0 or 1 / (1 - rate).
at::Tensor DropoutFactors(const Dropout& dropout, std::span<const int64_t> rows, int64_t columns,
                          at::Device device);

}  // namespace ballast::kernels::reference
