#include "worker/trainer/model/moe/capacity.h"

#include <cmath>
#include <span>
#include <vector>

#include "worker/trainer/base/device.h"

namespace ballast::model {

at::Tensor DropOverCapacity(const at::Tensor& choices, const at::Tensor& weights, int64_t experts,
                            const RouterConfig& config) {
  const double capacity = std::ceil(static_cast<double>(choices.numel()) /
                                    static_cast<double>(experts) * config.capacity_factor);
  const at::Tensor kept = choices.cpu().clone();
  const std::span chosen(kept.data_ptr<int64_t>(), kept.numel());
  std::vector<double> requests(experts);
  const auto admit = [&](int64_t& expert) {
    if (++requests[expert] > capacity) expert = experts;
  };
  if (config.drop_by_position) {
    for (int64_t& expert : chosen) admit(expert);
  } else {
    const at::Tensor order =
        weights.flatten().argsort(/*stable=*/true, 0, /*descending=*/true).cpu();
    for (const int64_t index : std::span(order.const_data_ptr<int64_t>(), order.numel())) {
      admit(chosen[index]);
    }
  }
  return base::ToDevice(kept, choices.device());
}

}  // namespace ballast::model
