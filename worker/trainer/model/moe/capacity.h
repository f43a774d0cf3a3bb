#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "plan/config/model.h"

namespace ballast::model {

// `choices`, with `experts` in place of those that their expert has no room for. Each has room for
// ceil(choices / experts * factor). Of equal weights, the earlier token stays.
at::Tensor DropOverCapacity(const at::Tensor& choices, const at::Tensor& weights, int64_t experts,
                            const RouterConfig& config);

}  // namespace ballast::model
