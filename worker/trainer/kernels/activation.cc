#include "worker/trainer/kernels/activation.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input) {
  const tracing::Span span("activation");
  return Choose(input, cpu::Activate, cuda::Activate, reference::Activate)(activation, input);
}

void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient) {
  const tracing::Span span("activation backward");
  Choose(input, cpu::ActivateBackwardInPlace, cuda::ActivateBackwardInPlace,
         reference::ActivateBackwardInPlace)(activation, input, output_gradient);
}

}  // namespace ballast::kernels
