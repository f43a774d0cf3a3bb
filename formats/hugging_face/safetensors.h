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

namespace ballast::hugging_face {

inline constexpr std::string_view kWeightsName = "model.safetensors";
inline constexpr std::string_view kIndexName = "model.safetensors.index.json";

// The tensors of a folder's one safetensors file, or of the shards that its index names.
// It keeps one file open at a time. Not thread-safe.
class Safetensors {
 public:
  struct Entry {
    std::string type;  // Such as "BF16".
    std::vector<int64_t> shape;
    int64_t offset = 0;  // In its file.
    int64_t bytes = 0;
    size_t file = 0;

    bool is_readable() const { return type == "F32" || type == "F16" || type == "BF16"; }
  };

  // Checks that each header describes its whole file.
  static absl::StatusOr<Safetensors> Open(const std::filesystem::path& folder);

  // Null if there is none.
  const Entry* Find(const std::string& name) const;
  const std::filesystem::path& PathOf(const Entry& entry) const { return files_[entry.file]; }

  // The elements from `first` on of a readable entry, which must have them.
  absl::Status Read(const Entry& entry, int64_t first, std::span<float> values);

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
