#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"

namespace ballast::model {

// Token dropping, as with Megatron's `--moe-expert-capacity-factor`. Each expert takes at most
//
//   capacity = ceil(tokens * top_k / experts * capacity_factor)
//
// tokens: the earliest with `drop_by_position`, and otherwise those with the largest weights, where
// the earlier token wins a tie. `choices` and `weights` are [tokens, top_k], for `samples` samples.
// Returns `choices` with the id `experts`, one past the last, in place of each dropped choice.
at::Tensor DropOverCapacity(const at::Tensor& choices, const at::Tensor& weights, int64_t experts,
                            const RouterConfig& config, int64_t samples = 1);

}  // namespace ballast::model
