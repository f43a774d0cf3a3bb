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

using layout::Activation;

const char* GeluApproximation(Activation kind) {
  return kind == Activation::kGeluTanh || kind == Activation::kGegluTanh ? "tanh" : "none";
}

// The function that is applied to an MLP's gate, or without one to its only input.
at::Tensor Function(Activation kind, const at::Tensor& x) {
  if (kind == Activation::kSwiglu) return at::silu(x);
  if (kind == Activation::kSquaredRelu) return x.relu().square();
  if (kind == Activation::kQuickGeglu) return x * (x * layout::kQuickGeluFactor).sigmoid();
  return at::gelu(x, GeluApproximation(kind));
}

at::Tensor FunctionBackward(Activation kind, const at::Tensor& x, const at::Tensor& gradient) {
  if (kind == Activation::kSwiglu) return at::silu_backward(gradient, x);
  if (kind == Activation::kSquaredRelu) return gradient * x.relu() * 2;
  if (kind == Activation::kQuickGeglu)
    return at::silu_backward(gradient, x * layout::kQuickGeluFactor);
  return at::gelu_backward(gradient, x, GeluApproximation(kind));
}

}  // namespace

at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input) {
  const auto [kind, clamp, offset] = activation;
  const at::Tensor x = input.to(at::kFloat);
  if (layout::InputsPerOutput(kind) == 1) return Function(kind, x).type_as(input);
  const auto halves = x.chunk(2, 1);
  return (Function(kind, halves[0].clamp_max(clamp)) * (halves[1].clamp(-clamp, clamp) + offset))
      .type_as(input);
}

void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient) {
  const auto [kind, clamp, offset] = activation;
  const at::Tensor x = input.to(at::kFloat);
  const at::Tensor gradient = output_gradient.to(at::kFloat);
  if (layout::InputsPerOutput(kind) == 1) {
    input.copy_(FunctionBackward(kind, x, gradient));
    return;
  }
  const auto halves = x.chunk(2, 1);
  const at::Tensor gate = halves[0].clamp_max(clamp);
  const at::Tensor up = halves[1].clamp(-clamp, clamp) + offset;
  input.copy_(
      at::cat({FunctionBackward(kind, gate, gradient * up).masked_fill(halves[0] > clamp, 0),
               (gradient * Function(kind, gate)).masked_fill(halves[1].abs() > clamp, 0)},
              1));
}

}  // namespace ballast::kernels::reference
