#include "worker/trainer/kernels/attention.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const tracing::Span span("attention");
  if (UsesCpuBackend(inputs.query)) return cpu::Attention(inputs, options);
  if (UsesCudaBackend(inputs.query)) return cuda::Attention(inputs, options);
  return reference::Attention(inputs, options);
}

QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const at::Tensor& output_gradient) {
  const tracing::Span span("attention backward");
  if (UsesCpuBackend(inputs.query)) return cpu::AttentionBackward(inputs, options, output_gradient);
  if (UsesCudaBackend(inputs.query))
    return cuda::AttentionBackward(inputs, options, output_gradient);
  return reference::AttentionBackward(inputs, options, output_gradient);
}

}  // namespace ballast::kernels
