#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"

namespace ballast::checkpoint {

// Version 2 adds strided slices, version 3 holds LoRA adapters in place of a model, and version 4
// has Muon's state or a layer that the others lack. A job writes the lowest that it can.
inline constexpr int kFormatVersion = 4;
inline constexpr const char* kManifestName = "manifest.json";

inline bool HoldsAdapters(const v1::CheckpointManifest& manifest) {
  return !manifest.args().lora_target_modules().empty();
}

// The content of manifest.json, with its format version and checksum filled in.
std::string ManifestText(v1::CheckpointManifest manifest);

// Returns DataLoss if it is missing or damaged, and FailedPrecondition if a newer release wrote it.
absl::StatusOr<v1::CheckpointManifest> ReadManifest(const std::filesystem::path& checkpoint);

// A DataLoss error, the only code that makes a loader fall back to an older checkpoint. `what` is
// the rest of a sentence that starts with the file's name.
absl::Status Damaged(const std::filesystem::path& file, std::string_view what);

// The error for an errno value. A missing file is DataLoss, unless its whole folder is gone. Other
// causes, such as a lack of permission, are not, because the checkpoint may be intact.
absl::Status ReadError(const std::filesystem::path& file, int error);

// Formats a digest as 16 hex digits.
std::string DigestText(uint64_t digest);

}  // namespace ballast::checkpoint
