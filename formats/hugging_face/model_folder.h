#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"

// A Hugging Face model folder, in Ballast's terms.
namespace ballast::hugging_face {

// Whether it has a config.json.
bool IsModelFolder(const std::filesystem::path& folder);

// The flags of the folder's architecture, of its vocabulary, and of its tokenizer, which is
// NullTokenizer if it has none. Only flags that have an effect are set, and none about training.
// It also checks that the weights' files have every tensor in its shape, but reads no values.
absl::StatusOr<v1::Args> ReadModelFlags(const std::filesystem::path& folder);

// Reads any part of the folder's tensors by their logical names. Not thread-safe.
class Weights {
 public:
  static absl::StatusOr<std::unique_ptr<Weights>> Open(const std::filesystem::path& folder);
  virtual ~Weights() = default;

  // Reads the logical tensor's elements from `first` on, in row-major order, as exact fp32.
  virtual absl::Status Read(const std::string& name, int64_t first, std::span<float> values) = 0;
};

}  // namespace ballast::hugging_face
