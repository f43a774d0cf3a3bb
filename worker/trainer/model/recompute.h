#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

using LayerFunction =
    std::function<at::Tensor(const at::Tensor& input, const ForwardContext& context)>;

// Runs `segment` and keeps only its input and its routers' choices. The backward pass runs it again
// with those choices, under the same dropout masks, and counts no token or loss a second time.
at::Tensor Recomputed(LayerFunction segment, const at::Tensor& input,
                      const ForwardContext& context);

}  // namespace ballast::model
