#include "worker/trainer/kernels/attention.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

Attended Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const tracing::Span span("attention");
  return Choose(inputs.query, cpu::Attention, cuda::Attention, reference::Attention)(inputs,
                                                                                     options);
}

AttentionGradients AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                     const Attended& forward, const at::Tensor& output_gradient) {
  const tracing::Span span("attention backward");
  return Choose(inputs.query, cpu::AttentionBackward, cuda::AttentionBackward,
                reference::AttentionBackward)(inputs, options, forward, output_gradient);
}

}  // namespace ballast::kernels
