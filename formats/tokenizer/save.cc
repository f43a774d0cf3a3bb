#include <cerrno>
#include <fstream>
#include <iterator>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/files/output_file.h"
#include "formats/files/text_file.h"
#include "formats/tokenizer/description.h"
#include "nlohmann/json.hpp"

namespace ballast::formats {
namespace {

namespace fs = std::filesystem;

// The classes that take their file as it is. A family's own class may rebuild the steps.
constexpr const char* kJsonClass = "PreTrainedTokenizerFast";
constexpr const char* kSentencePieceClass = "SentencePieceBackend";

absl::Status Write(const fs::path& path, std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  ABSL_RETURN_IF_ERROR(file.Write(bytes));
  return file.Sync();
}

absl::Status Copy(const fs::path& from, const fs::path& to) {
  std::ifstream file(from, std::ios::binary);
  if (!file) return FileError(from, errno);
  return Write(to, std::string(std::istreambuf_iterator<char>(file), {}));
}

// The config is written anew, so that it refers to none of the original's Python code.
absl::Status WriteConfig(const TokenizerConfig& config, const char* class_name,
                         const fs::path& folder) {
  nlohmann::json file = config.roles;
  file["tokenizer_class"] = class_name;
  file["clean_up_tokenization_spaces"] = false;
  if (!config.chat_template.empty()) file["chat_template"] = config.chat_template;
  for (const AddedToken& token : config.added) {
    file["added_tokens_decoder"][absl::StrCat(token.id)] = {
        {"content", token.content},         {"normalized", token.normalized},
        {"single_word", token.single_word}, {"lstrip", token.lstrip},
        {"rstrip", token.rstrip},           {"special", token.special}};
  }
  return Write(folder / "tokenizer_config.json",
               file.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace

absl::Status SaveTokenizer(const v1::TokenizerPatch& patch, const fs::path& folder) {
  if (patch.type() == "NullTokenizer") return absl::OkStatus();
  if (!HasFiles(patch)) {
    ABSL_RETURN_IF_ERROR(Write(folder / "tokenizer.json", ByteTokenizerJson()));
    return WriteConfig({.roles = {{"eos_token", "<|endoftext|>"}}}, kJsonClass, folder);
  }
  ABSL_ASSIGN_OR_RETURN(const TokenizerFiles files, LocateTokenizer(patch));
  ABSL_ASSIGN_OR_RETURN(TokenizerConfig config, ReadTokenizerConfig(files));
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, OpenTokenizerFiles(files, config));
  const std::string end = tokenizer->SpellingOf(
      patch.has_end_of_document() ? patch.end_of_document() : tokenizer->end_of_document());
  config.roles.erase("eos_token");
  if (!end.empty()) config.roles["eos_token"] = end;

  std::error_code ignored;
  if (const fs::path chat = files.Beside("chat_template.jinja");
      fs::is_regular_file(chat, ignored)) {
    ABSL_RETURN_IF_ERROR(Copy(chat, folder / chat.filename()));
  }
  if (files.format == TokenizerFiles::Format::kSentencePiece) {
    ABSL_RETURN_IF_ERROR(Copy(files.path, folder / "tokenizer.model"));
    return WriteConfig(config, kSentencePieceClass, folder);
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTokenizerJson(files, config));
  ABSL_RETURN_IF_ERROR(Write(folder / "tokenizer.json", text));
  return WriteConfig(config, kJsonClass, folder);
}

}  // namespace ballast::formats
