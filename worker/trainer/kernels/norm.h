#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/norm.h"

namespace ballast::kernels {

// Applies LayerNorm or RMSNorm to each run of `weight.numel()` elements. `bias` may be undefined.
at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias);

// Returns the input's gradient, and accumulates into `weight_gradient` and `bias_gradient`.
// Either may be undefined.
at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient);

}  // namespace ballast::kernels
