#include "worker/trainer/kernels/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <limits>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/softmax.h"

namespace ballast::kernels {

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse) {
  const tracing::Span span("cross-entropy");
  const int64_t width = logits.size(1);
  if (!UsesCpuBackend(logits)) {
    const at::Tensor own = LogSumExp(logits);
    const at::Tensor log_probabilities =
        logits - (other_ranks_lse.defined() ? own.logaddexp(other_ranks_lse) : own).unsqueeze(1);
    const at::Tensor column = labels.clamp(0, width - 1).unsqueeze(1);
    const at::Tensor is_own = (column == labels.unsqueeze(1)).to(at::kFloat);
    logits.copy_(log_probabilities.exp().scatter_add_(1, column, -is_own) * gradient_scale);
    return -(log_probabilities.gather(1, column) * is_own).squeeze(1);
  }
  const auto label = labels.accessor<int64_t, 1>();
  const float* const others =
      other_ranks_lse.defined() ? other_ranks_lse.const_data_ptr<float>() : nullptr;
  at::Tensor losses = at::empty({logits.size(0)}, at::kFloat);
  auto* const loss = losses.data_ptr<float>();
  const cpu::Array rows = ArrayOf(logits);
  ParallelRanges(logits.size(0), width, [&](int64_t begin, int64_t end) {
    const at::Tensor scratch = at::empty({width}, at::kFloat);
    for (int64_t row = begin; row < end; ++row) {
      TORCH_CHECK(others != nullptr || (label[row] >= 0 && label[row] < width), "Label ",
                  label[row], " has no logit");
      loss[row] = cpu::CrossEntropy(
          rows + row * width, width, label[row],
          others != nullptr ? others[row] : -std::numeric_limits<float>::infinity(),
          static_cast<float>(gradient_scale), scratch.data_ptr<float>());
    }
  });
  return losses;
}

at::Tensor LogSumExp(const at::Tensor& logits) {
  if (!UsesCpuBackend(logits)) return logits.to(at::kFloat).logsumexp(1);
  const int64_t width = logits.size(1);
  at::Tensor results = at::empty({logits.size(0)}, at::kFloat);
  auto* const result = results.data_ptr<float>();
  const cpu::Array rows = ArrayOf(logits);
  ForEachRow(logits.size(0), width,
             [&](int64_t row) { result[row] = cpu::LogSumExp(rows + row * width, width); });
  return results;
}

}  // namespace ballast::kernels
