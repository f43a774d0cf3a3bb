#pragma once

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"

namespace ballast::kernels {

struct NormSpec {
  layout::NormKind kind = layout::NormKind::kLayerNorm;
  double epsilon = 1e-5;
};

// Normalizes each run of `weight.numel()` elements. `bias` may be undefined.
at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias);

// Returns the input's gradient, and adds to the other two. `bias_gradient` may be undefined.
at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient);

}  // namespace ballast::kernels
