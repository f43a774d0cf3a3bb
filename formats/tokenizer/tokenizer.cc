#include "formats/tokenizer/tokenizer.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "formats/tokenizer/description.h"

namespace ballast::formats {

absl::Status Tokenizer::EncodeDocument(std::string_view text, std::vector<int32_t>& ids) const {
  ids.insert(ids.end(), special_tokens_.before.begin(), special_tokens_.before.end());
  ABSL_RETURN_IF_ERROR(Encode(text, ids));
  ids.insert(ids.end(), special_tokens_.after.begin(), special_tokens_.after.end());
  return absl::OkStatus();
}

int32_t TokenizerConfig::EndOfDocument(int32_t size,
                                       absl::FunctionRef<int32_t(const std::string&)> id_of) const {
  if (const auto named = roles.find("eos_token"); named != roles.end()) {
    if (const int32_t id = id_of(named->second); id >= 0) return id;
  }
  if (end_id && *end_id < size) return *end_id;
  for (const char* usual :
       {"<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "</s>", "<eos>", "<eod>"}) {
    if (const int32_t id = id_of(usual); id >= 0) return id;
  }
  return -1;
}

absl::StatusOr<std::unique_ptr<SpelledTokenizer>> OpenTokenizerFiles(
    const TokenizerFiles& files, const TokenizerConfig& config) {
  if (files.format == TokenizerFiles::Format::kSentencePiece) {
    return OpenSentencePiece(files.path, config);
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTokenizerJson(files, config));
  ABSL_ASSIGN_OR_RETURN(BpeDescription description, ParseTokenizerJson(text, files.path));
  return MakeBpeTokenizer(std::move(description), config);
}

absl::StatusOr<std::unique_ptr<Tokenizer>> OpenTokenizer(const v1::TokenizerPatch& patch) {
  if (!HasFiles(patch)) return MakePlainTokenizer(patch);
  ABSL_ASSIGN_OR_RETURN(const TokenizerFiles files, LocateTokenizer(patch));
  ABSL_ASSIGN_OR_RETURN(const TokenizerConfig config, ReadTokenizerConfig(files));
  ABSL_ASSIGN_OR_RETURN(auto tokenizer, OpenTokenizerFiles(files, config));
  if (patch.has_end_of_document()) tokenizer->set_end_of_document(patch.end_of_document());
  // Megatron's SentencePiece types read the model alone, and add nothing.
  const bool is_plain_model =
      files.format == TokenizerFiles::Format::kSentencePiece && WantsSentencePiece(patch.type());
  if (!patch.add_special_tokens() || is_plain_model) tokenizer->set_special_tokens({});
  return std::unique_ptr<Tokenizer>(std::move(tokenizer));
}

absl::StatusOr<v1::TokenizerPatch> FindTokenizer(const std::filesystem::path& path) {
  v1::TokenizerPatch patch;
  patch.set_path(path.string());
  ABSL_ASSIGN_OR_RETURN(const TokenizerFiles files, LocateTokenizer(patch));
  using enum TokenizerFiles::Format;
  std::error_code ignored;
  const bool has_config = std::filesystem::exists(files.Beside(kTokenizerConfigName), ignored);
  patch.set_type("HuggingFaceTokenizer");
  if (files.format == kSentencePiece && !has_config) patch.set_type("SentencePieceTokenizer");
  if (files.format == kVocabularyAndMerges) patch.set_type("GPT2BPETokenizer");
  patch.set_path(files.path.string());
  patch.set_merges_path(files.merges.string());
  return patch;
}

}  // namespace ballast::formats
