#include "formats/tokenizer/files.h"

#include <array>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/files/text_file.h"

namespace ballast::formats {
namespace {

namespace fs = std::filesystem;
using Format = TokenizerFiles::Format;

constexpr std::array kNames = {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json"};

// Megatron's are gpt2-vocab.json and gpt2-merges.txt.
fs::path MergesBeside(const fs::path& vocabulary) {
  return std::string(absl::StripSuffix(vocabulary.native(), "vocab.json")) + "merges.txt";
}

// Reading a named pipe would wait for ever.
absl::Status CheckFile(const fs::path& path) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  if (!error && bytes <= kMaxTokenizerFileBytes) return absl::OkStatus();
  if (error && error != std::errc::not_supported) return FileError(path, error.value());
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is not a tokenizer, which is a plain file of up to %s. Check the path.",
                      Quoted(path.string()), FormatBytes(kMaxTokenizerFileBytes)));
}

bool WasConverted(const fs::path& folder) {
  const fs::path config = folder / kTokenizerConfigName;
  return CheckFile(config).ok() &&
         absl::StrContains(ReadTextFile(config, kMaxTokenizerFileBytes).value_or(""),
                           kConvertedKey);
}

absl::StatusOr<fs::path> FileIn(const fs::path& folder, const std::string& type) {
  std::error_code ignored;
  if (fs::exists(folder / "tokenizer.model", ignored) &&
      (WantsSentencePiece(type) || WasConverted(folder))) {
    return folder / "tokenizer.model";
  }
  for (const char* name : kNames) {
    if (fs::exists(folder / name, ignored)) return folder / name;
  }
  return absl::NotFoundError(absl::StrFormat(
      "%s holds no tokenizer.json, tokenizer.model or vocab.json. Name a folder that does; a "
      "tokenizer that exists only as code is never run.",
      Quoted(folder.string())));
}

}  // namespace

bool WantsSentencePiece(const std::string& type) {
  return absl::StrContains(type, "SentencePiece") || type == "Llama2Tokenizer";
}

bool HasFiles(const v1::TokenizerPatch& patch) {
  return !patch.type().empty() && patch.type() != "ByteTokenizer" &&
         patch.type() != "NullTokenizer";
}

absl::StatusOr<TokenizerFiles> LocateTokenizer(const v1::TokenizerPatch& patch) {
  TokenizerFiles files{.path = patch.path(), .merges = patch.merges_path()};
  std::error_code ignored;
  if (fs::is_directory(files.path, ignored)) {
    ABSL_ASSIGN_OR_RETURN(files.path, FileIn(files.path, patch.type()));
  }
  ABSL_RETURN_IF_ERROR(CheckFile(files.path));
  if (files.merges.empty() && files.path.native().ends_with("vocab.json")) {
    files.merges = MergesBeside(files.path);
  }
  if (!files.merges.empty()) {
    files.format = Format::kVocabularyAndMerges;
    ABSL_RETURN_IF_ERROR(CheckFile(files.merges));
  } else if (files.path.extension() != ".json") {
    files.format = Format::kSentencePiece;
  }
  return files;
}

std::vector<fs::path> PossibleTokenizerFiles(const fs::path& path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  const fs::path folder = is_folder ? path : path.parent_path();
  std::vector<fs::path> files;
  if (is_folder) {
    for (const char* name : kNames) files.push_back(folder / name);
    files.push_back(folder / "merges.txt");
  } else if (path.native().ends_with("vocab.json")) {
    files.push_back(MergesBeside(path));
  }
  for (const char* name : kTokenizerSettingsNames) files.push_back(folder / name);
  for (const char* name : {"config.json", "generation_config.json", kChatTemplatesFolder})
    files.push_back(folder / name);
  return files;
}

}  // namespace ballast::formats
