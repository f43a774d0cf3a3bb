#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/system/file_descriptor.h"
#include "formats/safetensors/header.h"

namespace ballast::hugging_face {

inline constexpr std::string_view kWeightsName = "model.safetensors";
inline constexpr std::string_view kIndexName = "model.safetensors.index.json";

// The tensors of a folder's one safetensors file, or of the shards that its index names.
// It keeps one file open at a time. Not thread-safe.
class SafetensorsFiles {
 public:
  struct Entry : safetensors::TensorInfo {
    size_t file = 0;  // An index into `files_`.
  };

  // Checks that each header describes its whole file.
  static absl::StatusOr<SafetensorsFiles> Open(const std::filesystem::path& folder);

  static absl::StatusOr<SafetensorsFiles> OpenOne(const std::filesystem::path& file);

  const std::vector<std::filesystem::path>& files() const { return files_; }
  // Returns null if no file has that tensor.
  const Entry* Find(const std::string& name) const;
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const std::filesystem::path& PathOf(const Entry& entry) const { return files_[entry.file]; }

  // Reads elements from `first` on, as fp32. The entry must be `is_float`, and must have them.
  absl::Status Read(const Entry& entry, int64_t first, std::span<float> values);
  // Reads the entry's bytes from `first` on, which it must have.
  absl::Status ReadBytes(const Entry& entry, int64_t first, std::span<std::byte> bytes);

 private:
  using Entries = std::map<std::string, Entry>;

  absl::StatusOr<Entries> AddFile(const std::filesystem::path& path);
  absl::Status AddShards(const std::filesystem::path& index);

  std::vector<std::filesystem::path> files_;
  Entries entries_;
  FileDescriptor open_;
  size_t open_index_ = 0;
  std::vector<uint16_t> halves_;
};

}  // namespace ballast::hugging_face
