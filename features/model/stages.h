#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"

namespace ballast::features {

// Returns the number of layers in each model chunk, as `PipelinePatch` lists them, if the job had
// this many pipeline stages. A single stage is a single chunk. Empty layers count towards the
// shares and are then left out, so a chunk may have none. An error's message is a sentence that
// says why the layers do not divide.
absl::StatusOr<std::vector<int>> ChunkLayers(const v1::Args& args, int stages);

// Returns each layer's place, from 0, in the order in which its model chunk's layers are chosen for
// recompute. Under `enable-recompute-layers-per-pp-rank` the order covers a whole stage instead.
// The job's layers must divide over its stages.
std::vector<int> RecomputePriorities(const v1::Args& args);

// Layers whose priority is below this number are recomputed in full. Activation-function recompute
// takes the layers that come next.
int FullyRecomputedLayers(const v1::Args& args);

}  // namespace ballast::features
