#pragma once

#include "plan/config/model.h"
#include "worker/trainer/checkpoint/source.h"

namespace ballast::checkpoint {

// A dense model's weights as those of the MoE model `config`, which computes the same function as
// long as a token's routing weights have a fixed sum (He et al., 2024).
//
// With a granularity of G, each G adjacent experts are one copy of the MLP, cut along its width,
// and have one row of a newly drawn router. Their output matrices are scaled to undo the routing
// weights. A shared expert is newly drawn, with an output matrix of zeros.
Source Upcycled(Source dense, const ModelConfig& config, int granularity);

}  // namespace ballast::checkpoint
