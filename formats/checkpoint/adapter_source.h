#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "formats/hugging_face/peft_folder.h"

namespace ballast::checkpoint {

// LoRA adapters that a user names: a PEFT folder, or a checkpoint of a job that trained them.
struct AdapterSource {
  // `path` may also be a folder of checkpoints, for its latest.
  static absl::StatusOr<AdapterSource> Open(const std::filesystem::path& path);

  // The folder of the model that they belong to.
  absl::StatusOr<std::filesystem::path> FindBase() const;
  // Reads their factors by logical name. `array` is what to read of a checkpoint, such as the EMA.
  absl::StatusOr<hugging_face::TensorReader> ReaderFor(const layout::ModelShape& shape,
                                                       std::string_view array) const;

  std::filesystem::path folder;
  v1::Args flags;  // Those whose role is ROLE_ADAPTER.
  std::optional<v1::CheckpointManifest> manifest;
  std::optional<hugging_face::PeftFolder> peft;
};

}  // namespace ballast::checkpoint
