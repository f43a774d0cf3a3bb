#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "ballast/v1/plan.pb.h"
#include "formats/files/named_files.h"

namespace ballast::checkpoint {

// A checkpoint's assets are the small files that travel with its weights, in these two folders.
inline constexpr const char* kTokenizerFolder = "tokenizer";
// It has the configs of the model's Hugging Face folder.
inline constexpr const char* kOriginFolder = "origin";

v1::CheckpointManifest::Asset DescribeAsset(const std::string& name, std::string_view bytes);

// These return DataLoss for a file that is missing or is not as the manifest says.
absl::StatusOr<std::string> ReadAsset(const std::filesystem::path& checkpoint,
                                      const v1::CheckpointManifest::Asset& asset);
absl::StatusOr<formats::NamedFiles> ReadAssets(const std::filesystem::path& checkpoint,
                                               const v1::CheckpointManifest& manifest);

// The tokenizer that a checkpoint was trained with: its own copy, or for a checkpoint without one
// the files that its flags name.
absl::StatusOr<v1::TokenizerPatch> TokenizerOf(const std::filesystem::path& checkpoint,
                                               const v1::CheckpointManifest& manifest);

// The flags of the checkpoint's model, as `plan::ModelFlagsOf` keeps them, with that tokenizer.
absl::StatusOr<v1::Args> ModelFlagsOf(const std::filesystem::path& checkpoint,
                                      const v1::CheckpointManifest& manifest);

// The folder that has the configs of the model's origin, in the same way. It may be empty or gone.
std::filesystem::path OriginOf(const std::filesystem::path& checkpoint,
                               const v1::CheckpointManifest& manifest);

// Refuses a tokenizer that gives other ids than the checkpoint's. It passes if either has no files.
absl::Status CheckSameTokenizer(const v1::TokenizerPatch& tokenizer,
                                const std::filesystem::path& checkpoint,
                                const v1::CheckpointManifest& manifest);

}  // namespace ballast::checkpoint
