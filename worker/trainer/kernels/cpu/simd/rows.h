#pragma once

#include <cstdint>
#include <span>

#include "worker/trainer/kernels/arrays/array.h"

// Kernels in which a row's elements depend on one another. Each call does one row.
namespace ballast::kernels::simd {

struct NormRow {
  Array input;
  Array weight;
  int64_t width = 0;
  float epsilon = 0;
  bool centered = false;  // LayerNorm subtracts the mean; RMSNorm does not.
};

// `bias` may be absent.
void Normalize(const NormRow& row, Array bias, Array output);

// Adds the row's share to `weight_gradient`, and to `bias_gradient` unless that is null.
void NormalizeBackward(const NormRow& row, Array output_gradient, Array input_gradient,
                       float* weight_gradient, float* bias_gradient);

// Applies RoPE to the pairs (i, i + half) of one head. `direction` is 1, or -1 for the inverse.
void RotateHalves(Array input, Array cosines, Array sines, float direction, Array output,
                  int64_t half);

float Dot(Array left, Array right, int64_t count);

// Writes the sum of squares of each block of `layout::kBlockElements` values.
void SumSquaresByBlock(Array values, std::span<float> sums);

}  // namespace ballast::kernels::simd
