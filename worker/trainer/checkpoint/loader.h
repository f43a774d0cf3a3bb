#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/trainer.pb.h"
#include "formats/checkpoint/publisher.h"
#include "plan/config/job.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// Where one attempt at a job starts. A job gets a new attempt after each restart.
struct ResumePoint {
  // The metadata of the checkpoint that the job continues from. It is empty if the job counts its
  // steps from 0, as it does when it fine-tunes.
  v1::CheckpointManifest manifest;
  bool is_own = false;      // An earlier attempt at this job saved the checkpoint.
  bool is_in_save = false;  // It lies in the `save` folder, so its step need not be saved again.
  // The right to write in the `save` folder, which rank 0 of a job that saves holds.
  std::optional<Publisher> publisher;
};

// Claims the `save` folder, so that no earlier attempt can still write there. Then fills the engine
// from the newest undamaged checkpoint that the job should start from, if there is one. All ranks
// call it, and all get the same status.
absl::StatusOr<ResumePoint> LoadCheckpoint(const v1::Assignment& assignment, const JobConfig& job,
                                           const distributed::ProcessGroup& world,
                                           trainer::Engine& engine,
                                           const std::function<void(std::string_view)>& log);

}  // namespace ballast::checkpoint
