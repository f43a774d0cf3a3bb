#pragma once

#include "ballast/v1/checkpoint.pb.h"
#include "ballast/v1/job.pb.h"

namespace ballast::plan {

// The values of --semantics-version. Release 0.1.0 had no such flag, and what it stored has
// version 1.
inline constexpr int kFirstSemantics = 1;
inline constexpr int kMegatronSemantics = 2;

inline int SemanticsOf(const v1::CheckpointManifest& manifest) {
  return manifest.args().has_semantics_version() ? manifest.args().semantics_version()
                                                 : kFirstSemantics;
}

inline bool FollowsMegatron(const v1::Args& args) {
  return args.semantics_version() != kFirstSemantics;
}

}  // namespace ballast::plan
