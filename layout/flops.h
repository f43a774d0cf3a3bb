#pragma once

#include <cstdint>

#include "layout/model_shape.h"

namespace ballast::layout {

// The floating-point operations that training on one token takes, counted as Megatron does: the
// matmuls of the forward and the backward pass, with causal attention as half of the full square,
// and without the router and any recompute.
double TrainingFlopsPerToken(const ModelShape& shape, int64_t sequence);

// The forward pass's operations for one token in the two matmuls of a layer's attention.
double AttentionFlops(const ModelShape& shape, int layer, double sequence);

}  // namespace ballast::layout
