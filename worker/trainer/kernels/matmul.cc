#include "worker/trainer/kernels/matmul.h"

#include <ATen/ops/empty.h>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/matmul.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::ScalarType MatmulOutputType(const at::Tensor& operand) {
  const bool widened =
      UsesCpuBackend(operand) && cpu::CurrentBf16Matmul() == cpu::Bf16Matmul::kWidened;
  return widened ? at::kFloat : operand.scalar_type();
}

void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into) {
  if (left.size(1) == 0 || out.numel() == 0) {
    if (into == Into::kReplace) out.zero_();
    return;
  }
  // Released profiler traces know a matmul by this name.
  const tracing::Span span("product", {"rows", out.size(0)}, {"inner", left.size(1)},
                           {"columns", out.size(1)});
  Choose(out, cpu::Matmul, cuda::Matmul, reference::Matmul)(left, right, out, into);
}

at::Tensor Matmul(const at::Tensor& left, const at::Tensor& right, at::ScalarType type) {
  at::Tensor out = at::empty({left.size(0), right.size(1)}, left.options().dtype(type));
  Matmul(left, right, out, Into::kReplace);
  return out;
}

}  // namespace ballast::kernels
