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

// A checkpoint's folder has Megatron's name for it, such as "iter_0000010".
std::string IterationName(int64_t iteration);
std::optional<int64_t> IterationOf(const std::filesystem::path& checkpoint);

// Lists the iter_ folders, newest first, without checking that they are intact. A missing folder
// has none. It is an error if the folder holds checkpoints that Megatron wrote.
absl::StatusOr<std::vector<std::filesystem::path>> ListCheckpoints(
    const std::filesystem::path& folder);

// The checkpoints that a user's path may mean, best first. The path is either one checkpoint, or a
// folder of them: then the list starts at the one that the tracker file names, and goes back in
// time. It is never empty. Returns NotFound if nothing is at the path.
absl::StatusOr<std::vector<std::filesystem::path>> CheckpointsAt(const std::filesystem::path& path);

struct StartRequest {
  std::filesystem::path save;  // `save` and `load` may each be empty.
  std::filesystem::path load;
  bool finetune = false;
  bool must_load = false;  // Having no checkpoint is an error, even if `load` equals `save`.
  std::string job_id;      // It is empty for a job that has not started.
  int attempt = 0;
  bool has_saved = false;  // The coordinator has heard of a checkpoint of this job.
};

struct Start {
  // The checkpoints to try, in order, or one Hugging Face folder. If there is none, the job starts
  // from its initial weights.
  std::vector<std::filesystem::path> candidates;
  bool in_save = false;  // The candidates are in the job's `save` folder.
  std::string note;      // What to tell the user about the choice, if anything.
};

// A job that has saved resumes from `save`. Any other starts from `load`. It refuses a start that
// would lose a job's steps or overwrite another run's checkpoints.
absl::StatusOr<Start> ChooseStart(const StartRequest& request);

// The error for when every candidate is damaged. `causes` has a sentence for each of them.
absl::Status AllDamaged(const Start& start, const std::vector<std::string>& causes);

}  // namespace ballast::checkpoint
