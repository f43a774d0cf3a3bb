#include "worker/trainer/model/moe/capacity.h"

#include <algorithm>
#include <cmath>

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>

#include "worker/trainer/kernels/permute.h"

namespace ballast::model {

at::Tensor DropOverCapacity(const at::Tensor& choices, const at::Tensor& weights, int64_t experts,
                            const RouterConfig& config, int64_t samples) {
  const auto pairs = static_cast<double>(choices.numel());
  const auto capacity = static_cast<int64_t>(
      std::min(pairs, std::ceil(pairs / static_cast<double>(experts) * config.capacity_factor)));
  // `queue` lists the choices in the order in which the experts admit them.
  const auto admit = [&](const at::Tensor& queue) {
    const kernels::Permutation sorted = kernels::SortByGroup(queue.unsqueeze(1), experts);
    const at::Tensor first_rows = at::constant_pad_nd(sorted.groups.ends(), {1, 0});
    return queue.masked_fill(sorted.row_of.flatten() - first_rows.take(queue) >= capacity, experts);
  };
  const at::Tensor flat = choices.flatten();
  if (config.position_major) {
    // [sequence, samples, top_k], which is the order of Megatron's rows.
    const at::Tensor rows =
        choices.view({samples, -1, choices.size(1)}).transpose(0, 1).contiguous();
    return admit(rows.flatten()).view_as(rows).transpose(0, 1).contiguous().view_as(choices);
  }
  if (config.drop_by_position) return admit(flat).view_as(choices);
  const at::Tensor order = weights.flatten().argsort(/*stable=*/true, 0, /*descending=*/true);
  return flat.scatter(0, order, admit(flat.take(order))).view_as(choices);
}

}  // namespace ballast::model
