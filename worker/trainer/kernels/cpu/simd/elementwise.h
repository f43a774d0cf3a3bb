#pragma once

#include <cstdint>
#include <span>

#include "layout/model_shape.h"
#include "worker/trainer/kernels/arrays/array.h"

namespace ballast::kernels::cpu {

// to = from, or to += from.
void Convert(Array from, Array to, int64_t count, bool accumulate);

// out = the sum of `weights[i] * parts[i]`, from first to last; null weights are all 1.
// `out` may be one of the parts.
void WeightedSum(std::span<const Array> parts, const float* weights, Array out, int64_t count);

// One row of `width` outputs. A SwiGLU input holds the gates, then the values.
void Activate(layout::Activation activation, Array input, Array output, int64_t width);
void ActivateBackward(layout::Activation activation, Array input, Array output_gradient,
                      Array input_gradient, int64_t width);

// output = dropout(input) + residual, if there is one.
void DropoutAdd(Array input, Array residual, const RowDropout& dropout, Array output,
                int64_t width);

// Elements `first` onwards of a stream of N(0, deviation^2) values, by the Box-Muller method.
void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                float deviation, Array output, int64_t count);

}  // namespace ballast::kernels::cpu
