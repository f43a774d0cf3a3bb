#include "formats/chat/template_files.h"

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/chat/prompt_types.h"
#include "formats/files/text_file.h"
#include "formats/jinja/limits.h"
#include "formats/tokenizer/description.h"
#include "formats/tokenizer/json_reading.h"

namespace ballast::chat {

namespace {

absl::StatusOr<TemplateSource> ReadTemplate(const std::filesystem::path& file) {
  if (std::error_code ignored; std::filesystem::is_other(file, ignored)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(file.string()), " is not a regular file. Name a Jinja file."));
  }
  ABSL_ASSIGN_OR_RETURN(std::string text, formats::ReadTextFile(file, jinja::kMaxSourceBytes));
  return TemplateSource{std::move(text), absl::StrCat("the chat template ", Quoted(file.string()))};
}

// `chat_template` is a text, or a list of named ones.
absl::Status ReadTemplatesInJson(const std::filesystem::path& file, TokenizerChat& chat) {
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        formats::ReadTextFile(file, formats::kMaxTokenizerFileBytes));
  const std::string name = absl::StrCat("the chat template in ", Quoted(file.string()));
  return formats::ReadJson(text, file, [&](const nlohmann::json& json) {
    const nlohmann::json& found = formats::Member(json, "chat_template");
    if (found.is_string()) chat.usual = {found.get<std::string>(), name};
    if (!found.is_array()) return absl::OkStatus();
    for (const nlohmann::json& entry : found) {
      const TemplateSource source{formats::TextAt(entry, "template"), name};
      if (formats::TextAt(entry, "name") == "default") chat.usual = source;
      if (formats::TextAt(entry, "name") == "tool_use") chat.for_tools = source;
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::optional<TemplateSource>> ChosenTemplate(const ChatConfig& config) {
  if (!config.template_file.empty()) return ReadTemplate(config.template_file);
  if (config.prompt_type.empty()) {
    if (config.loaded_template.empty()) return std::nullopt;
    return ReadTemplate(config.loaded_template);
  }
  const std::optional<std::string> text = TemplateOfPromptType(config.prompt_type);
  if (!text) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--prompt-type %s is not known. `ballast flags` lists the names.",
                        Quoted(config.prompt_type)));
  }
  if (text->empty()) return std::nullopt;
  return TemplateSource{*text, absl::StrCat("--prompt-type ", config.prompt_type)};
}

std::string TemplateIn(const std::filesystem::path& folder) {
  std::error_code ignored;
  const std::filesystem::path file = folder / kTemplateName;
  return !folder.empty() && std::filesystem::is_regular_file(file, ignored) ? file : "";
}

// As in transformers, a Jinja file goes before the JSON's template.
absl::StatusOr<TokenizerChat> ReadTokenizerChat(const v1::TokenizerPatch& tokenizer) {
  TokenizerChat chat;
  if (!formats::HasFiles(tokenizer)) return chat;
  ABSL_ASSIGN_OR_RETURN(const formats::TokenizerFiles files, formats::LocateTokenizer(tokenizer));
  ABSL_ASSIGN_OR_RETURN(formats::TokenizerConfig config, formats::ReadTokenizerConfig(files));
  chat.roles = std::move(config.roles);
  std::error_code ignored;
  const auto exists = [&ignored](const auto& file) {
    return std::filesystem::is_regular_file(file, ignored);
  };
  if (exists(files.Beside(kTemplateName))) {
    ABSL_ASSIGN_OR_RETURN(chat.usual, ReadTemplate(files.Beside(kTemplateName)));
  }
  for (const char* name : {formats::kTokenizerConfigName, "chat_template.json"}) {
    if (chat.usual || !exists(files.Beside(name))) continue;
    ABSL_RETURN_IF_ERROR(ReadTemplatesInJson(files.Beside(name), chat));
  }
  if (const auto file = files.Beside(formats::kChatTemplatesFolder) / "tool_use.jinja";
      exists(file)) {
    ABSL_ASSIGN_OR_RETURN(chat.for_tools, ReadTemplate(file));
  }
  return chat;
}

}  // namespace ballast::chat
