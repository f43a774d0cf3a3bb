#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"

namespace ballast::formats {

// The paths of a tokenizer's files.
struct TokenizerFiles {
  enum class Format { kJson, kVocabularyAndMerges, kSentencePiece };

  Format format = Format::kJson;
  std::filesystem::path path;
  std::filesystem::path merges;

  std::filesystem::path Beside(const char* name) const { return path.parent_path() / name; }
};

inline constexpr int64_t kMaxTokenizerFileBytes = 128 << 20;
inline constexpr int32_t kMaxTokenIds = 1 << 24;

inline constexpr const char* kTokenizerConfigName = "tokenizer_config.json";
// An export has this key in its config if its tokenizer.json was made from its tokenizer.model.
inline constexpr const char* kConvertedKey = "converted_from_sentencepiece";
// The files that transformers reads beside a tokenizer's vocabulary, and the folder of its named
// chat templates.
inline constexpr std::array kTokenizerSettingsNames = {
    kTokenizerConfigName, "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
    "chat_template.json"};
inline constexpr const char* kChatTemplatesFolder = "additional_chat_templates";

// Whether the type is one of Megatron's for a SentencePiece model.
bool WantsSentencePiece(const std::string& type);

// Whether the type is neither ByteTokenizer nor NullTokenizer.
bool HasFiles(const v1::TokenizerPatch& patch);

// The file names decide the format. The type only says which to prefer in a folder that has
// several.
absl::StatusOr<TokenizerFiles> LocateTokenizer(const v1::TokenizerPatch& patch);

// Every file that may be read for a tokenizer at this file or folder, whether or not it exists.
std::vector<std::filesystem::path> PossibleTokenizerFiles(const std::filesystem::path& path);

}  // namespace ballast::formats
