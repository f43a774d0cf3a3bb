#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

// A folder of checkpoints, and which of them a job starts from. Nothing here writes.
namespace ballast::checkpoint {

inline constexpr const char* kTrackerName = "latest_checkpointed_iteration.txt";

// "iter_0000010".
std::string IterationName(int64_t iteration);
std::optional<int64_t> IterationOf(const std::filesystem::path& checkpoint);

// Newest first, whole or not; none if the folder is missing. It refuses Megatron's.
absl::StatusOr<std::vector<std::filesystem::path>> ListCheckpoints(
    const std::filesystem::path& folder);

// What a path that a user gives stands for: one checkpoint, or a folder's from the one that its
// tracker names backwards. Never empty; NotFound if nothing is at the path.
absl::StatusOr<std::vector<std::filesystem::path>> CheckpointsAt(const std::filesystem::path& path);

struct StartRequest {
  std::filesystem::path save;  // Either may be empty.
  std::filesystem::path load;
  bool finetune = false;
  bool must_load = false;  // Even an empty `load` that equals `save` is an error.
  std::string job_id;      // Empty for a job that has not begun.
  int attempt = 0;
  bool has_saved = false;  // The coordinator has heard of a checkpoint of this job.
};

struct Start {
  // To be tried in order. With none, the job starts from its initial weights. A Hugging Face
  // folder is one candidate.
  std::vector<std::filesystem::path> candidates;
  bool in_save = false;
  std::string note;
};

// A job that has saved goes on from `save`, and any other from `load`. It refuses a start that
// would lose a job's steps or overwrite another run's checkpoints.
absl::StatusOr<Start> ChooseStart(const StartRequest& request);

// For when no candidate is whole. `causes` has a sentence for each.
absl::Status AllDamaged(const Start& start, const std::vector<std::string>& causes);

}  // namespace ballast::checkpoint
