#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "layout/random_key.h"
#include "worker/trainer/kernels/arrays/array.h"

namespace ballast::kernels {

// A mask that depends on the key, the logical row and the column, so it is never stored.
struct Dropout {
  double rate = 0;
  layout::RandomKey key;
  int64_t first_row = 0;   // The logical number of the tensor's first row.
  int64_t first_head = 0;  // In attention, likewise.

  cpu::RowDropout Row(int64_t row) const;
};

// For the plain forms: `key.Bits` from `first` on, and `Mix32`. ATen has little unsigned
// arithmetic, so a word is the low half of an int64.
at::Tensor RandomWords(layout::RandomKey key, int64_t first, int64_t count, at::Device device);
at::Tensor MixWords(at::Tensor words);

// The factors, 0 or 1 / (1 - rate), of the rows named, in fp32. For the plain forms.
at::Tensor DropoutFactors(const Dropout& dropout, std::span<const int64_t> rows, int64_t columns,
                          at::Device device);

// dropout(input) + residual, over [rows, columns]. With an undefined residual it is also its own
// backward pass.
at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual);

// Fills a vector with elements `first` onwards of the key's stream of N(0, deviation^2) values.
void FillNormal(layout::RandomKey key, int64_t first, double deviation, const at::Tensor& output);

}  // namespace ballast::kernels
