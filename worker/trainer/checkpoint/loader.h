#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/trainer.pb.h"
#include "formats/checkpoint/publisher.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

struct Beginning {
  // Of the run that goes on. It is empty if the job counts from 0, even with loaded weights.
  v1::CheckpointManifest manifest;
  bool is_own = false;                 // This job saved it.
  bool is_in_save = false;             // Its step need not be saved again.
  std::optional<Publisher> publisher;  // On rank 0 of a job that saves.
};

// Claims the `save` folder, and fills the engine from the newest whole checkpoint that the job
// should start from, if any. All ranks call it, and all get the same status. Rank 0 logs.
absl::StatusOr<Beginning> Begin(const v1::Assignment& assignment,
                                const distributed::ProcessGroup& world, trainer::Engine& engine,
                                const std::function<void(std::string_view)>& log);

}  // namespace ballast::checkpoint
