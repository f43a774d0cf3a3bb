#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

using LayerFunction =
    std::function<at::Tensor(const at::Tensor& input, const ForwardContext& context)>;

// Activation checkpointing, as in Megatron's `--recompute-granularity full`. Runs `layers` and
// saves only their input and their routers' choices. The backward pass runs them again with the
// same choices and dropout masks, and counts no token or loss a second time.
at::Tensor RunWithRecompute(LayerFunction layers, const at::Tensor& input,
                            const ForwardContext& context);

}  // namespace ballast::model
