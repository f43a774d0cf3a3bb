#pragma once

#include "absl/status/status.h"
#include "worker/trainer/checkpoint/source.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// Fills this rank's shards of the weights and the optimizer state, for the experts that the
// engine's placement gives it. Without `optimizer`, the state starts afresh from the loaded
// weights. An array that the job holds in fewer bits than it was saved in is rounded to nearest. It
// does not communicate.
absl::Status Restore(const Source& source, bool optimizer, trainer::Engine& engine);

// Fills all of a store that has no optimizer. It rounds to bf16 as the optimizer does.
absl::Status RestoreWeights(const Source& source, const params::ParameterStore& store);

}  // namespace ballast::checkpoint
