#pragma once

#include "absl/status/status.h"
#include "worker/trainer/checkpoint/source.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// Fills all that this rank owns from a checkpoint, for the experts that its slots now name. Without
// `optimizer`, the moments become 0 and the average starts from the masters. A moment that is held
// in fewer bits than it was saved in rounds to nearest. It talks to no other rank.
absl::Status Restore(const Source& source, bool optimizer, trainer::Engine& engine);

// For a whole model in fp32 that has no optimizer.
absl::Status RestoreWeights(const Source& source, const params::ParameterStore& store);

}  // namespace ballast::checkpoint
