#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"

namespace ballast::features {

enum class LayerKind { kEmpty, kDense, kExperts };

// Says for each of the `num-layers` layers whether `noop-layers` names it. An error's message is a
// whole diagnostic.
absl::StatusOr<std::vector<bool>> EmptyLayers(const v1::Args& args);

// Returns the kind of each of the `num-layers` layers. A flag whose list cannot be parsed counts as
// absent here, and the rules report it.
std::vector<LayerKind> LayerKinds(const v1::Args& args);

}  // namespace ballast::features
