#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "formats/tokenizer/added_tokens.h"
#include "formats/tokenizer/bpe.h"
#include "formats/tokenizer/files.h"
#include "formats/tokenizer/steps.h"
#include "formats/tokenizer/tokenizer.h"

// What a tokenizer's files say, and the tokenizers that are made from it.
namespace ballast::formats {

// The settings from the files that transformers keeps beside a tokenizer.
struct TokenizerConfig {
  std::string class_name;
  std::map<std::string, std::string> roles;  // Maps keys such as "eos_token" to the token's text.
  std::optional<int32_t> end_id;             // The model's `eos_token_id`.
  std::vector<AddedToken> added;
  bool adds_bos = false;  // These two apply to a SentencePiece model.
  bool adds_eos = false;

  // Returns the end-of-document id, or -1. `id_of` must return -1 for text that is not a token.
  int32_t EndOfDocument(int32_t size, absl::FunctionRef<int32_t(const std::string&)> id_of) const;
};

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const TokenizerFiles& files);

struct BpeDescription {
  std::vector<AddedToken> added;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  BpeModel model;
  SpecialTokens special_tokens;  // What the post-processor adds.
  std::string metaspace;         // What decoding turns into a space, if anything.
  bool strips_space = false;     // Decoding drops the space that encoding put first.
};

// The text of a tokenizer.json, which for GPT-2's two files is made here.
absl::StatusOr<std::string> ReadTokenizerJson(const TokenizerFiles& files,
                                              const TokenizerConfig& config);
// The text of a tokenizer.json that is equivalent to ByteTokenizer.
std::string ByteTokenizerJson();

// The text of a tokenizer.json that is equivalent to the SentencePiece model in `bytes`.
absl::StatusOr<std::string> SentencePieceJson(const std::string& bytes,
                                              const TokenizerConfig& config,
                                              const SpecialTokens& special_tokens);

// `path` is for messages. A step or model that is not implemented is refused by name.
absl::StatusOr<BpeDescription> ParseTokenizerJson(std::string_view text,
                                                  const std::filesystem::path& path);

// A tokenizer whose tokens have spellings in its files.
class SpelledTokenizer : public Tokenizer {
 public:
  // The token's text as the files have it. It is empty for an unknown id.
  virtual std::string SpellingOf(int32_t id) const = 0;

  int32_t vocabulary_size() const final { return size_; }
  int32_t end_of_document() const final { return end_; }
  void set_end_of_document(int32_t id) { end_ = id; }

 protected:
  int32_t size_ = 0;
  int32_t end_ = -1;
};

absl::StatusOr<std::unique_ptr<SpelledTokenizer>> MakeBpeTokenizer(BpeDescription description,
                                                                   const TokenizerConfig& config);
absl::StatusOr<std::unique_ptr<SpelledTokenizer>> OpenSentencePiece(
    const std::filesystem::path& path, const TokenizerConfig& config);
absl::StatusOr<std::unique_ptr<SpelledTokenizer>> OpenTokenizerFiles(const TokenizerFiles& files,
                                                                     const TokenizerConfig& config);
// Makes a ByteTokenizer or a NullTokenizer, which have no files.
std::unique_ptr<Tokenizer> MakePlainTokenizer(const v1::TokenizerPatch& patch);

}  // namespace ballast::formats
