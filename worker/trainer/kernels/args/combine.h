#pragma once

#include <ATen/core/Tensor.h>

namespace ballast::kernels {

// The gradients of `Combine`'s inputs, each with its input's shape and type.
struct CombineGradients {
  at::Tensor rows;
  at::Tensor weights;
};

}  // namespace ballast::kernels
