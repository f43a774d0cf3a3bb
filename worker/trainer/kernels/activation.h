#pragma once

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"

namespace ballast::kernels {

// [rows, width] to the same, or for SwiGLU [rows, 2 * width], gates first, to [rows, width].
at::Tensor Activate(layout::Activation activation, const at::Tensor& input);

at::Tensor ActivateBackward(layout::Activation activation, const at::Tensor& input,
                            const at::Tensor& output_gradient);

}  // namespace ballast::kernels
