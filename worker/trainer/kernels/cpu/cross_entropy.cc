#include <ATen/ops/empty.h>

#include <limits>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/softmax.h"

namespace ballast::kernels::cpu {

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse) {
  const int64_t width = logits.size(1);
  const auto label = labels.accessor<int64_t, 1>();
  const float* const others =
      other_ranks_lse.defined() ? other_ranks_lse.const_data_ptr<float>() : nullptr;
  at::Tensor losses = at::empty({logits.size(0)}, at::kFloat);
  auto* const loss = losses.data_ptr<float>();
  const Array rows = ArrayOf(logits);
  ParallelRanges(logits.size(0), width, [&](int64_t begin, int64_t end) {
    const at::Tensor scratch = at::empty({width}, at::kFloat);
    for (int64_t row = begin; row < end; ++row) {
      TORCH_CHECK(others != nullptr || (label[row] >= 0 && label[row] < width), "Label ",
                  label[row], " has no logit");
      loss[row] = simd::CrossEntropy(
          rows + row * width, width, label[row],
          others != nullptr ? others[row] : -std::numeric_limits<float>::infinity(),
          static_cast<float>(gradient_scale), scratch.data_ptr<float>());
    }
  });
  return losses;
}

at::Tensor LogSumExp(const at::Tensor& logits) {
  const int64_t width = logits.size(1);
  at::Tensor results = at::empty({logits.size(0)}, at::kFloat);
  auto* const result = results.data_ptr<float>();
  const Array rows = ArrayOf(logits);
  ForEachRow(logits.size(0), width,
             [&](int64_t row) { result[row] = simd::LogSumExp(rows + row * width, width); });
  return results;
}

}  // namespace ballast::kernels::cpu
