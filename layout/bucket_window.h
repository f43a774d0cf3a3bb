#pragma once

#include <cstdint>
#include <span>

#include "layout/state_layout.h"

namespace ballast::layout {

// The bounds on the buckets that are whole at one time, of those that a rank does not keep whole.
// The trainer and the memory estimate share them. They count `Bucket::nominal_elements`.

// The weights that are in use, prefetched or cached. `model` has the layouts that one pass reads
// together, which under LoRA are two. Without a `budget` it is two layers, of which the embedding
// or the output layer may be one. No budget lowers it below one.
int64_t WeightWindow(std::span<const StateLayout* const> model, int64_t budget = 0);

// The gradients that are being computed or reduced: two layers, or one if no other rank shares
// them. That of an embedding which the model's end shares is added, since it is open for the whole
// backward pass.
int64_t GradientWindow(const StateLayout& layout, bool shares_embedding);

// All that is not kept whole of `&Bucket::weights` or `&Bucket::gradients`. No window fills
// further.
int64_t TransientElements(const StateLayout& layout, Kept Bucket::* buffer);

}  // namespace ballast::layout
