#include "worker/trainer/kernels/activation.h"

#include "layout/model_shape.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor Activate(layout::Activation activation, const at::Tensor& input) {
  const tracing::Span span("activation");
  return UsesCpuBackend(input) ? cpu::Activate(activation, input)
                               : reference::Activate(activation, input);
}

at::Tensor ActivateBackward(layout::Activation activation, const at::Tensor& input,
                            const at::Tensor& output_gradient) {
  const tracing::Span span("activation backward");
  return UsesCpuBackend(input) ? cpu::ActivateBackward(activation, input, output_gradient)
                               : reference::ActivateBackward(activation, input, output_gradient);
}

}  // namespace ballast::kernels
