#pragma once

#include <chrono>
#include <optional>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "plan/config/job.h"
#include "plan/data.h"

// The one reader of a `Plan`, which is a job after validation. A plan has `args`, the flags with
// their defaults filled in, and patches, the messages in which features state what they decided.
// Each setting is read from only one of the two. The trainer, the memory estimate and the daemons
// all use these functions, so no two of them can read a plan differently. Nothing here does I/O.
namespace ballast::plan {

// Refuses a patch from a newer release, rather than train without it.
absl::Status CheckPatchesAreKnown(const v1::Plan& plan);

// The layout of ranks that these flags ask for, and with it the data-parallel size. It needs no
// patch, so it also serves a job that is still being validated.
layout::RankGrid GridOf(int world_size, const v1::Args& args, int rank = 0);

inline layout::RankGrid GridOf(const v1::Plan& plan, int rank = 0) {
  return GridOf(plan.world_size(), plan.args(), rank);
}

// The daemons need these two, and little else.
std::optional<SaveConfig> SaveConfigOf(const v1::Plan& plan);
std::chrono::minutes DistributedTimeoutOf(const v1::Plan& plan);

// The rest take the plan of a valid job. Layers count from 0 in what they return, though the
// patches count them from 1.
layout::ModelShape ShapeOf(const v1::Plan& plan);
ModelConfig ModelConfigOf(const v1::Plan& plan);
JobConfig JobConfigOf(const v1::Plan& plan);

const v1::TokenizerPatch& TokenizerOf(const v1::Plan& plan);

}  // namespace ballast::plan
