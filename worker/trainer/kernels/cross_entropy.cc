#include "worker/trainer/kernels/cross_entropy.h"

#include <ATen/TensorOperators.h>

#include "worker/trainer/kernels/cpu/softmax.h"
#include "worker/trainer/kernels/forms.h"

namespace ballast::kernels {

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale) {
  if (!UseTunedForm(logits)) {
    const at::Tensor log_probabilities = logits.log_softmax(1, at::kFloat);
    const at::Tensor column = labels.unsqueeze(1);
    const at::Tensor one_hot = log_probabilities.new_zeros(logits.sizes()).scatter_(1, column, 1);
    logits.copy_((log_probabilities.exp() - one_hot) * gradient_scale);
    return -log_probabilities.gather(1, column).squeeze(1);
  }
  const int64_t width = logits.size(1);
  at::Tensor losses = Empty({logits.size(0)}, at::kFloat);
  auto* const loss = losses.data_ptr<float>();
  const auto label = labels.accessor<int64_t, 1>();
  const cpu::Array rows = ArrayOf(logits);
  ParallelRanges(logits.size(0), width, [&](int64_t begin, int64_t end) {
    const at::Tensor scratch = Empty({width}, at::kFloat);
    for (int64_t row = begin; row < end; ++row) {
      TORCH_CHECK(label[row] >= 0 && label[row] < width, "Label ", label[row], " has no logit");
      loss[row] = cpu::CrossEntropy(rows + row * width, width, label[row],
                                    static_cast<float>(gradient_scale), scratch.data_ptr<float>());
    }
  });
  return losses;
}

}  // namespace ballast::kernels
