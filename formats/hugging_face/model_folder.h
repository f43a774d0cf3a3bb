#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "formats/files/named_files.h"

// A Hugging Face model folder, in Ballast's terms.
namespace ballast::hugging_face {

// Whether it has a config.json.
bool IsModelFolder(const std::filesystem::path& folder);

struct FolderModel {
  // The flags of its architecture, its dropout, its vocabulary, and its tokenizer, which is
  // NullTokenizer if it has none. Only flags that have an effect are set.
  v1::Args flags;
  bool is_bf16 = false;  // bf16 holds all its weights exactly.
  // Each names the folder, and something in it that is not taken as it stands.
  std::vector<std::string> warnings;
};

// It also checks that the weights' files have every tensor in its shape.
absl::StatusOr<FolderModel> ReadModel(const std::filesystem::path& folder);

// Whether a model folder has weights in any format.
bool HasWeights(const std::filesystem::path& folder);

// Whether the file is a model's config.json, under any name.
bool IsModelConfig(const std::filesystem::path& file);

// The model of a config.json alone, with the tokenizer that lies beside it. `is_bf16` says whether
// the config names a 16-bit type.
absl::StatusOr<FolderModel> ReadArchitecture(const std::filesystem::path& file);

// The files that say what a folder's model is and how it generates, as they are.
absl::StatusOr<formats::NamedFiles> CopyConfigs(const std::filesystem::path& folder);

// The tokens at which transformers stops generating, by the folder's configs. It may have none.
std::vector<int64_t> StopTokens(const std::filesystem::path& folder);

// Reads any part of the folder's tensors by their logical names. Not thread-safe.
class Weights {
 public:
  static absl::StatusOr<std::unique_ptr<Weights>> Open(const std::filesystem::path& folder);
  virtual ~Weights() = default;

  // Reads the logical tensor's elements from `first` on, in row-major order, as exact fp32.
  virtual absl::Status Read(const std::string& name, int64_t first, std::span<float> values) = 0;
};

}  // namespace ballast::hugging_face
