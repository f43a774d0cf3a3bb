#include "worker/trainer/kernels/norm.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias) {
  const tracing::Span span("norm");
  return Choose(input, cpu::Normalize, cuda::Normalize, reference::Normalize)(spec, input, weight,
                                                                              bias);
}

at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient) {
  const tracing::Span span("norm backward");
  return Choose(input, cpu::NormalizeBackward, cuda::NormalizeBackward,
                reference::NormalizeBackward)(spec, input, weight, output_gradient, weight_gradient,
                                              bias_gradient);
}

}  // namespace ballast::kernels
