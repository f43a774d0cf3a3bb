#include "worker/trainer/kernels/cross_entropy.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse) {
  const tracing::Span span("cross-entropy");
  return Choose(logits, cpu::CrossEntropyInPlace, cuda::CrossEntropyInPlace,
                reference::CrossEntropyInPlace)(logits, labels, gradient_scale, other_ranks_lse);
}

at::Tensor LogSumExp(const at::Tensor& logits) {
  return Choose(logits, cpu::LogSumExp, cuda::LogSumExp, reference::LogSumExp)(logits);
}

}  // namespace ballast::kernels
