#include "worker/trainer/kernels/random.h"

#include "layout/random_key.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual) {
  const tracing::Span span("dropout and residual");
  if (dropout.rate == 0 && !residual.defined()) return input.alias();
  return Choose(input, cpu::DropoutAdd, cuda::DropoutAdd, reference::DropoutAdd)(dropout, input,
                                                                                 residual);
}

void FillNormal(layout::RandomKey key, int64_t first, double deviation, const at::Tensor& output) {
  const layout::RandomKey radius_key = key.With("radius");
  const layout::RandomKey angle_key = key.With("angle");
  UsesCpuBackend(output) ? cpu::FillNormal(radius_key, angle_key, first, deviation, output)
                         : reference::FillNormal(radius_key, angle_key, first, deviation, output);
}

}  // namespace ballast::kernels
