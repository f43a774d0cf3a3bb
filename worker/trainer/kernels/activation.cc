#include "worker/trainer/kernels/activation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"

namespace ballast::kernels {
namespace {

using layout::Activation;

const char* Approximation(Activation activation) {
  return activation == Activation::kGeluTanh ? "tanh" : "none";
}

at::Tensor PlainForward(Activation activation, const at::Tensor& input) {
  if (activation != Activation::kSwiglu) return at::gelu(input, Approximation(activation));
  const auto halves = input.chunk(2, 1);
  return at::silu(halves[0]) * halves[1];
}

at::Tensor PlainBackward(Activation activation, const at::Tensor& input,
                         const at::Tensor& gradient) {
  if (activation != Activation::kSwiglu) {
    return at::gelu_backward(gradient, input, Approximation(activation));
  }
  const auto halves = input.chunk(2, 1);
  return at::cat(
      {at::silu_backward(gradient * halves[1], halves[0]), gradient * at::silu(halves[0])}, 1);
}

}  // namespace

at::Tensor Activate(Activation activation, const at::Tensor& input) {
  const tracing::Span span("activation");
  if (!UsesCpuBackend(input)) return PlainForward(activation, input.to(at::kFloat)).type_as(input);
  const int64_t inputs = input.size(1);
  const int64_t width = inputs / layout::InputsPerOutput(activation);
  at::Tensor output = at::empty({input.size(0), width}, input.options());
  const cpu::Array x = ArrayOf(input);
  const cpu::Array y = ArrayOf(output);
  ForEachRow(input.size(0), inputs, [&](int64_t row) {
    cpu::Activate(activation, x + row * inputs, y + row * width, width);
  });
  return output;
}

at::Tensor ActivateBackward(Activation activation, const at::Tensor& input,
                            const at::Tensor& output_gradient) {
  const tracing::Span span("activation backward");
  if (!UsesCpuBackend(input)) {
    return PlainBackward(activation, input.to(at::kFloat), output_gradient.to(at::kFloat))
        .type_as(input);
  }
  const int64_t inputs = input.size(1);
  const int64_t width = output_gradient.size(1);
  at::Tensor input_gradient = at::empty(input.sizes(), input.options());
  const cpu::Array x = ArrayOf(input);
  const cpu::Array dy = ArrayOf(output_gradient);
  const cpu::Array dx = ArrayOf(input_gradient);
  ForEachRow(input.size(0), inputs, [&](int64_t row) {
    cpu::ActivateBackward(activation, x + row * inputs, dy + row * width, dx + row * inputs, width);
  });
  return input_gradient;
}

}  // namespace ballast::kernels
