#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "worker/trainer/model/pass.h"

namespace ballast::model {

using Segment = std::function<at::Tensor(const at::Tensor& input, const Pass& pass)>;

// Runs `segment` and keeps only its input and its routers' choices. The backward pass runs it again
// with those choices, under the same dropout masks, and counts no token or loss a second time.
at::Tensor Recomputed(Segment segment, const at::Tensor& input, const Pass& pass);

}  // namespace ballast::model
