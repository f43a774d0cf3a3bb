#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"

namespace ballast::formats {

// A tokenizer is thread-safe. It only ever reads data files: no code that ships with a tokenizer is
// run.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Appends the text's ids, with no token added before or after.
  virtual absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const = 0;
  // Unknown ids are skipped. The text may end inside a character.
  virtual std::string Decode(std::span<const int32_t> ids) const = 0;

  // One more than the highest id, added tokens included.
  virtual int32_t vocabulary_size() const = 0;
  // The end-of-document id, or -1 if there is none.
  virtual int32_t end_of_document() const = 0;
};

// Returns NotFound if one of the tokenizer's files is missing.
absl::StatusOr<std::unique_ptr<Tokenizer>> OpenTokenizer(const v1::TokenizerPatch& patch);

// The type and paths of the tokenizer that a file or folder holds. NotFound if it holds none.
absl::StatusOr<v1::TokenizerPatch> FindTokenizer(const std::filesystem::path& path);

// Writes the files from which transformers' AutoTokenizer makes the same tokenizer, into a folder
// that exists. NullTokenizer has none.
absl::Status SaveTokenizer(const v1::TokenizerPatch& patch, const std::filesystem::path& folder);

}  // namespace ballast::formats
