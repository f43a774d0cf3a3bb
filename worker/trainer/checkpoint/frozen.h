#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "plan/config/job.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// Where a job's frozen models come from. One whose path is empty is drawn from the seed, if the job
// has it at all.
struct FrozenSources {
  std::string base;
  std::string reference;  // It has only adapters if the reference shares the base.
  std::string adapters;   // The adapters to start from, unless the loaded checkpoint has them.
};

// `loaded` is what the job starts from, if anything, and `manifest` is its metadata, if it has any.
// With `continues` the job goes on from that checkpoint's step, and so with its frozen models.
absl::StatusOr<FrozenSources> ChooseFrozen(const JobConfig& job,
                                           const std::filesystem::path& loaded,
                                           const v1::CheckpointManifest& manifest, bool continues);

// Fills them on this rank, for the experts that the engine's placement gives it. It does not
// communicate.
absl::Status RestoreFrozen(const FrozenSources& sources, const ModelConfig& model, int rank,
                           trainer::Engine& engine);

}  // namespace ballast::checkpoint
