#include "worker/trainer/kernels/combine.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights) {
  const tracing::Span span("combine");
  return UsesCpuBackend(rows) ? cpu::Combine(rows, row_of, weights)
                              : reference::Combine(rows, row_of, weights);
}

CombineGradients CombineBackward(const at::Tensor& rows, const at::Tensor& row_of,
                                 const at::Tensor& weights, const at::Tensor& output_gradient) {
  const tracing::Span span("combine backward");
  return UsesCpuBackend(rows) ? cpu::CombineBackward(rows, row_of, weights, output_gradient)
                              : reference::CombineBackward(rows, row_of, weights, output_gradient);
}

}  // namespace ballast::kernels
