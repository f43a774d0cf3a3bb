#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"

namespace ballast::features {

enum class LayerKind { kEmpty, kDense, kExperts };

// Whether each of `num-layers` is one of `noop-layers`. An error is a sentence.
absl::StatusOr<std::vector<bool>> EmptyLayers(const v1::Args& args);

// For each of `num-layers`. A list that cannot be read counts as absent; the rules name it.
std::vector<LayerKind> LayerKinds(const v1::Args& args);

}  // namespace ballast::features
