#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"

namespace ballast::features {

// The layers of each chunk, as in `PipelinePatch`, if the job had so many stages. An error is a
// sentence that says why its layers do not divide. One stage is one chunk. Empty layers
// count towards the shares, and are then left out, so a chunk may have none.
absl::StatusOr<std::vector<int>> ChunkLayers(const v1::Args& args, int stages);

// For each layer of a job whose layers divide: how many of its chunk's layers are recomputed before
// it. Under `enable-recompute-layers-per-pp-rank`, how many of its stage's.
std::vector<int> RecomputePriorities(const v1::Args& args);

}  // namespace ballast::features
