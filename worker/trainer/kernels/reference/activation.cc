#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "layout/model_shape.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {
namespace {

const char* GeluApproximation(layout::Activation activation) {
  return activation == layout::Activation::kGeluTanh ? "tanh" : "none";
}

at::Tensor ActivateFp32(layout::Activation activation, const at::Tensor& input) {
  if (activation != layout::Activation::kSwiglu)
    return at::gelu(input, GeluApproximation(activation));
  const auto halves = input.chunk(2, 1);
  return at::silu(halves[0]) * halves[1];
}

at::Tensor ActivateBackwardFp32(layout::Activation activation, const at::Tensor& input,
                                const at::Tensor& gradient) {
  if (activation != layout::Activation::kSwiglu) {
    return at::gelu_backward(gradient, input, GeluApproximation(activation));
  }
  const auto halves = input.chunk(2, 1);
  return at::cat(
      {at::silu_backward(gradient * halves[1], halves[0]), gradient * at::silu(halves[0])}, 1);
}

}  // namespace

at::Tensor Activate(layout::Activation activation, const at::Tensor& input) {
  return ActivateFp32(activation, input.to(at::kFloat)).type_as(input);
}

void ActivateBackwardInPlace(layout::Activation activation, const at::Tensor& input,
                             const at::Tensor& output_gradient) {
  input.copy_(
      ActivateBackwardFp32(activation, input.to(at::kFloat), output_gradient.to(at::kFloat)));
}

}  // namespace ballast::kernels::reference
