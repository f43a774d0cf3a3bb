#include <ATen/TensorOperators.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse) {
  const int64_t width = logits.size(1);
  const at::Tensor own = LogSumExp(logits);
  const at::Tensor log_probabilities =
      logits - (other_ranks_lse.defined() ? own.logaddexp(other_ranks_lse) : own).unsqueeze(1);
  const at::Tensor column = labels.clamp(0, width - 1).unsqueeze(1);
  const at::Tensor is_own = (column == labels.unsqueeze(1)).to(at::kFloat);
  logits.copy_(log_probabilities.exp().scatter_add_(1, column, -is_own) * gradient_scale);
  return -(log_probabilities.gather(1, column) * is_own).squeeze(1);
}

at::Tensor LogSumExp(const at::Tensor& logits) { return logits.to(at::kFloat).logsumexp(1); }

}  // namespace ballast::kernels::reference
