#pragma once

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "layout/model_shape.h"

namespace ballast::megatron {

// The shape of the model that the flags of `JobFlagsOf` describe. A checkpoint is checked before
// any plan exists, so this reads the flags themselves. An error's message lacks its subject.
absl::StatusOr<layout::ModelShape> ShapeOfSaved(const v1::Args& args);

}  // namespace ballast::megatron
