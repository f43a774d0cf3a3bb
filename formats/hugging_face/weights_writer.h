#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "formats/hugging_face/tensor_table.h"

namespace ballast::hugging_face {

// Gives a logical tensor's elements from `first` on.
using Source =
    std::function<absl::Status(const std::string& name, int64_t first, std::span<float> values)>;

struct WeightsFormat {
  bool bf16 = false;  // Rounded to nearest with ties away from zero, as in training.
  int64_t max_shard_bytes = 5'000'000'000;  // A larger tensor has a shard of its own.
};

struct WrittenWeights {
  int64_t files = 0;
  int64_t bytes = 0;  // Of the tensors.
};

// Writes and syncs one safetensors file, or shards and their index, in a folder that exists.
// A part without a name is zeros. Memory does not grow with the tensors' sizes.
absl::StatusOr<WrittenWeights> WriteWeights(std::span<const StoredTensor> tensors,
                                            const Source& source, const WeightsFormat& format,
                                            const std::filesystem::path& folder);

// Writes and syncs a new file.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view text);

}  // namespace ballast::hugging_face
