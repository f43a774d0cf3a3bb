#include <ATen/ops/empty.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"

namespace ballast::kernels::cuda {

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse) {
  at::Tensor losses = at::empty({logits.size(0)}, logits.options().dtype(at::kFloat));
  Launch(logits.device(), CrossEntropyKernel{{DeviceArray(logits), logits.size(0), logits.size(1)},
                                             DevicePointer<int64_t>(labels),
                                             DevicePointer<float>(other_ranks_lse),
                                             static_cast<float>(gradient_scale),
                                             DevicePointer<float>(losses)});
  return losses;
}

at::Tensor LogSumExp(const at::Tensor& logits) {
  at::Tensor results = at::empty({logits.size(0)}, logits.options().dtype(at::kFloat));
  Launch(logits.device(), LogSumExpKernel{{DeviceArray(logits), logits.size(0), logits.size(1)},
                                          DevicePointer<float>(results)});
  return results;
}

}  // namespace ballast::kernels::cuda
