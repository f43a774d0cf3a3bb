#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

// A folder of checkpoints. Nothing here writes.
namespace ballast::checkpoint {

inline constexpr const char* kTrackerName = "latest_checkpointed_iteration.txt";

// A checkpoint's folder has Megatron's name for it, such as "iter_0000010".
std::string IterationName(int64_t iteration);
std::optional<int64_t> IterationOf(const std::filesystem::path& checkpoint);

// Lists the iter_ folders, newest first, without checking that they are intact. A missing folder
// has none.
absl::StatusOr<std::vector<std::filesystem::path>> ListIterations(
    const std::filesystem::path& folder);

// The same for a folder to save in. It is an error if it holds checkpoints that Megatron wrote.
absl::StatusOr<std::vector<std::filesystem::path>> ListCheckpoints(
    const std::filesystem::path& folder);

// The checkpoints that a user's path may mean, best first. The path is either one checkpoint, or a
// folder of them: then the list starts at the one that the tracker file names, and goes back in
// time. It is never empty, and of Megatron's checkpoints it has only one. Returns NotFound if
// nothing is at the path.
absl::StatusOr<std::vector<std::filesystem::path>> CheckpointsAt(const std::filesystem::path& path);

// The step that the folder's tracker file names, if it has a readable one.
std::optional<int64_t> TrackedIteration(const std::filesystem::path& folder);

// Follows symbolic links. The path need not exist.
std::filesystem::path Resolved(const std::filesystem::path& path);

}  // namespace ballast::checkpoint
