#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/hugging_face/safetensors_files.h"
#include "formats/hugging_face/tensor_table.h"

namespace ballast::hugging_face {

// Reads a logical tensor's elements from `first` on.
using TensorReader =
    std::function<absl::Status(const std::string& name, int64_t first, std::span<float> values)>;

struct WeightsFormat {
  bool bf16 = false;  // Values round to nearest, with ties away from zero, as in training.
  int64_t max_shard_bytes = 5'000'000'000;    // A larger tensor has a shard of its own.
  std::string_view file_name = kWeightsName;  // It is used if there is only one file.
};

struct WrittenWeights {
  int64_t files = 0;
  int64_t bytes = 0;  // The size of the tensors' data, without headers.
};

// Writes and syncs one safetensors file, or shards and their index, in a folder that exists.
// A row block without a name is written as zeros. Memory does not grow with the tensors' sizes.
absl::StatusOr<WrittenWeights> WriteWeights(std::span<const StoredTensor> tensors,
                                            const TensorReader& source, const WeightsFormat& format,
                                            const std::filesystem::path& folder);

}  // namespace ballast::hugging_face
