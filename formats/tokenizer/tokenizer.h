#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"

namespace ballast::formats {

// The ids that go around a document, such as BOS.
struct SpecialTokens {
  std::vector<int32_t> before;
  std::vector<int32_t> after;

  bool operator==(const SpecialTokens&) const = default;
};

// A tokenizer is thread-safe. It only ever reads data files: no code that ships with a tokenizer is
// run.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Appends the text's ids, with no token added before or after.
  virtual absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const = 0;
  // The same for a chat template's text, in which every control token's spelling is that token.
  virtual absl::Status EncodeChat(std::string_view text, std::vector<int32_t>& ids) const {
    return Encode(text, ids);
  }
  // Unknown ids are skipped. The text may end inside a character.
  virtual std::string Decode(std::span<const int32_t> ids) const = 0;

  // One more than the highest id, added tokens included.
  virtual int32_t vocabulary_size() const = 0;
  // The end-of-document id, or -1 if there is none.
  virtual int32_t end_of_document() const = 0;

  // There are none unless the tokenizer was opened with `add_special_tokens`.
  const SpecialTokens& special_tokens() const { return special_tokens_; }
  void set_special_tokens(SpecialTokens tokens) { special_tokens_ = std::move(tokens); }
  // Appends the text's ids with those around them, as transformers' `tokenizer(text)` does.
  absl::Status EncodeDocument(std::string_view text, std::vector<int32_t>& ids) const;

  // The spellings, by id, of the tokens that frame a text or a turn, such as <|im_end|>.
  const std::map<int32_t, std::string>& control_tokens() const { return control_tokens_; }

 protected:
  std::map<int32_t, std::string> control_tokens_;

 private:
  SpecialTokens special_tokens_;
};

// Returns NotFound if one of the tokenizer's files is missing.
absl::StatusOr<std::unique_ptr<Tokenizer>> OpenTokenizer(const v1::TokenizerPatch& patch);

// The type and paths of the tokenizer that a file or folder holds. NotFound if it holds none.
absl::StatusOr<v1::TokenizerPatch> FindTokenizer(const std::filesystem::path& path);

}  // namespace ballast::formats
