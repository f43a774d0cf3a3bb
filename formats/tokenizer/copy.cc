#include "formats/tokenizer/copy.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/tokenizer/description.h"

namespace ballast::formats {
namespace {

constexpr size_t kMaxChatTemplates = 64;

absl::Status AddChatTemplates(const std::filesystem::path& folder, NamedFiles& copy) {
  std::error_code error;
  size_t count = 0;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::filesystem::path name = entry->path().filename();
    if (name.extension() != ".jinja" || !IsUtf8(name.native())) continue;
    if (++count > kMaxChatTemplates) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s holds more than %d templates. Remove some.", Quoted(folder.string()),
                          kMaxChatTemplates));
    }
    ABSL_RETURN_IF_ERROR(AddIfPresent(entry->path(), kChatTemplatesFolder / name, copy));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<SpelledTokenizer>> OpenSpelled(const v1::TokenizerPatch& patch) {
  ABSL_ASSIGN_OR_RETURN(const TokenizerFiles files, LocateTokenizer(patch));
  ABSL_ASSIGN_OR_RETURN(const TokenizerConfig config, ReadTokenizerConfig(files));
  return OpenTokenizerFiles(files, config);
}

// Each text joins some of the vocabulary's own tokens, so all merges and steps are put to use.
std::string EncodingDifference(const SpelledTokenizer& now, const SpelledTokenizer& before) {
  constexpr int32_t kTokensInText = 8;
  const int32_t size = before.vocabulary_size();
  for (int32_t first = 0; first < size; first += kTokensInText) {
    std::string text = "A 12345 \u00e9\n";
    for (int32_t id = first; id < std::min(size, first + kTokensInText); ++id) {
      if (const std::string token = before.Decode({&id, 1}); IsUtf8(token)) text += token;
    }
    std::vector<int32_t> ids;
    std::vector<int32_t> earlier_ids;
    if (now.Encode(text, ids).ok() != before.Encode(text, earlier_ids).ok() || ids != earlier_ids) {
      return absl::StrFormat("it gives %s other ids", Quoted(Shortened(text, 60)));
    }
  }
  return now.special_tokens() == before.special_tokens() ? ""
                                                         : "it puts other tokens around a text";
}

}  // namespace

absl::StatusOr<NamedFiles> CopyTokenizer(const v1::TokenizerPatch& patch) {
  NamedFiles copy;
  if (!HasFiles(patch)) return copy;
  ABSL_ASSIGN_OR_RETURN(const TokenizerFiles files, LocateTokenizer(patch));
  using enum TokenizerFiles::Format;
  const char* name = files.format == kJson ? "tokenizer.json" : "vocab.json";
  ABSL_RETURN_IF_ERROR(
      AddIfPresent(files.path, files.format == kSentencePiece ? "tokenizer.model" : name, copy));
  if (files.format == kVocabularyAndMerges) {
    ABSL_RETURN_IF_ERROR(AddIfPresent(files.merges, "merges.txt", copy));
  }
  std::vector<const char*> beside(kTokenizerSettingsNames.begin(), kTokenizerSettingsNames.end());
  // Other programs read the same vocabulary from these.
  if (files.path.filename() == "tokenizer.json")
    beside.insert(beside.end(), {"tokenizer.model", "vocab.json", "merges.txt"});
  for (const char* other : beside)
    ABSL_RETURN_IF_ERROR(AddIfPresent(files.Beside(other), other, copy));
  ABSL_RETURN_IF_ERROR(AddChatTemplates(files.Beside(kChatTemplatesFolder), copy));
  return copy;
}

absl::StatusOr<v1::TokenizerPatch> WithCopyAt(const std::filesystem::path& folder,
                                              v1::TokenizerPatch patch) {
  ABSL_ASSIGN_OR_RETURN(const v1::TokenizerPatch found, FindTokenizer(folder));
  patch.set_path(found.path());
  patch.set_merges_path(found.merges_path());
  return patch;
}

absl::StatusOr<std::string> TokenizerDifference(const v1::TokenizerPatch& now,
                                                const v1::TokenizerPatch& before) {
  ABSL_ASSIGN_OR_RETURN(const NamedFiles files, CopyTokenizer(now));
  ABSL_ASSIGN_OR_RETURN(const NamedFiles earlier_files, CopyTokenizer(before));
  if (files == earlier_files) return "";
  ABSL_ASSIGN_OR_RETURN(const auto one, OpenSpelled(now));
  ABSL_ASSIGN_OR_RETURN(const auto other, OpenSpelled(before));
  for (int32_t id = 0; id < std::max(one->vocabulary_size(), other->vocabulary_size()); ++id) {
    if (one->SpellingOf(id) == other->SpellingOf(id)) continue;
    return absl::StrFormat("id %d is %s, and was %s", id, Quoted(one->SpellingOf(id)),
                           Quoted(other->SpellingOf(id)));
  }
  return EncodingDifference(*one, *other);
}

}  // namespace ballast::formats
