#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"

// The files of one of Megatron's checkpoints, such as the folder iter_0000100 or release.
namespace ballast::megatron {

inline constexpr const char* kMetadataName = ".metadata";
inline constexpr const char* kRankFileName = "model_optim_rng.pt";
inline constexpr const char* kDistributedStateName = "distrib_optim.pt";

// Whether the folder has the files of either format, even if they are damaged.
bool IsCheckpoint(const std::filesystem::path& folder);

// Its files, relative to it and sorted.
absl::StatusOr<std::vector<std::filesystem::path>> FilesOf(const std::filesystem::path& folder);

}  // namespace ballast::megatron
