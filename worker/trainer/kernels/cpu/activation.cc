#include <ATen/ops/empty.h>

#include "layout/model_shape.h"
#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"

namespace ballast::kernels::cpu {

at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input) {
  const int64_t inputs = input.size(1);
  const int64_t width = inputs / layout::InputsPerOutput(activation.kind);
  at::Tensor output = at::empty({input.size(0), width}, input.options());
  const Array x = ArrayOf(input);
  const Array y = ArrayOf(output);
  ForEachRow(input.size(0), inputs, [&](int64_t row) {
    simd::Activate(activation, x + row * inputs, y + row * width, width);
  });
  return output;
}

void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient) {
  const int64_t inputs = input.size(1);
  const int64_t width = output_gradient.size(1);
  const Array x = ArrayOf(input);
  const Array dy = ArrayOf(output_gradient);
  ForEachRow(input.size(0), inputs, [&](int64_t row) {
    simd::ActivateBackwardInPlace(activation, x + row * inputs, dy + row * width, width);
  });
}

}  // namespace ballast::kernels::cpu
