#pragma once

#include <cstdint>
#include <span>

#include "layout/model_shape.h"
#include "worker/trainer/kernels/arrays/array.h"

// The kernels in this folder work on raw memory and on one thread; their callers in kernels/cpu/
// split the work. All compute in fp32, and treat an array's tail as they do its body, so an
// element's result never depends on where it lies.
namespace ballast::kernels::simd {

// Computes to = from, or to += from.
void Convert(Array from, Array to, int64_t count, bool accumulate);

// Sets `out` to the sum of `weights[i] * parts[i]`, from first to last; null weights are all 1.
// `out` may be one of the parts.
void WeightedSum(std::span<const Array> parts, const float* weights, Array out, int64_t count);

// These handle one row of `width` outputs. A SwiGLU input holds the gate, then the up values.
void Activate(layout::ActivationSpec activation, Array input, Array output, int64_t width);
void ActivateBackwardInPlace(layout::ActivationSpec activation, Array input, Array output_gradient,
                             int64_t width);

// Computes output = dropout(input) + residual. The residual may be null.
void DropoutAdd(Array input, Array residual, const RowDropout& dropout, Array output,
                int64_t width);

// Writes elements `first` onwards of a stream of N(0, deviation^2) values, by the Box-Muller
// method.
void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                float deviation, Array output, int64_t count);

}  // namespace ballast::kernels::simd
