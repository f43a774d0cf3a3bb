#pragma once

#include "ballast/v1/checkpoint.pb.h"

namespace ballast::plan {

// A checkpoint of Megatron's is described by a manifest like Ballast's own, so that the same rules
// compare a job with it. It has this in place of the id of the job that saved it.
inline constexpr const char* kMegatronJobId = "Megatron";

inline bool IsMegatrons(const v1::CheckpointManifest& manifest) {
  return manifest.job_id() == kMegatronJobId;
}

}  // namespace ballast::plan
