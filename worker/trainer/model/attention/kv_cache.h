#pragma once

#include <string>

#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

// Attention in generation, which has one sample and no gradients.

// Stores this pass's keys and values after those that the layer has.
void AppendToCache(const kernels::QueryKeyValue& inputs, const std::string& layer, KvCache& cache);

// Attends from this pass's one token to the stored ones in its window:
// [1, 1, heads, value_head_dim].
at::Tensor AttendToCache(const kernels::QueryKeyValue& inputs,
                         const kernels::AttentionOptions& options, const std::string& layer,
                         const KvCache& cache);

}  // namespace ballast::model
