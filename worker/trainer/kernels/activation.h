#pragma once

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"

namespace ballast::kernels {

// Maps [rows, width] to [rows, width]. For a gated one the input is [rows, 2 * width], gates first.
at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input);

// Replaces `input` by its gradient.
void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient);

}  // namespace ballast::kernels
