#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"

namespace ballast::checkpoint {

// Logical tensors to start from. A Hugging Face folder has masters alone, and an empty manifest.
struct Source {
  // As `Reader::Open`.
  static absl::StatusOr<Source> Open(const std::filesystem::path& path, int rank = 0);

  bool is_imported = false;
  v1::CheckpointManifest manifest;
  std::function<absl::Status(std::string_view kind, const std::string& name, int64_t first,
                             std::span<float> values)>
      read;
};

}  // namespace ballast::checkpoint
