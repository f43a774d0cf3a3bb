#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"

namespace ballast::checkpoint {

// Version 2 has slices that are boxes. A job that cuts none still writes version 1.
inline constexpr int kFormatVersion = 2;
inline constexpr const char* kManifestName = "manifest.json";

// The file's content, with its checksum.
std::string ManifestText(v1::CheckpointManifest manifest);

// DataLoss if it is missing or damaged, and FailedPrecondition if a newer release wrote it.
absl::StatusOr<v1::CheckpointManifest> ReadManifest(const std::filesystem::path& checkpoint);

// DataLoss, which alone makes a reader pass over a checkpoint. `what` completes a sentence.
absl::Status Damaged(const std::filesystem::path& file, std::string_view what);

// Damage if the file is gone. Other faults, such as no permission, say nothing of the checkpoint.
absl::Status ReadError(const std::filesystem::path& file, int error);

std::string DigestText(uint64_t digest);

}  // namespace ballast::checkpoint
