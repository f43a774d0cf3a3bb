#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "plan/data.h"

namespace ballast::chat {

// A checkpoint and a PEFT folder keep their template under the same name as a tokenizer does.
inline constexpr const char* kTemplateName = "chat_template.jinja";

struct TemplateSource {
  std::string text;
  std::string name;  // For messages, such as "the chat template 'a.jinja'".
};

// The template that the config names in place of the tokenizer's own, if any.
absl::StatusOr<std::optional<TemplateSource>> ChosenTemplate(const ChatConfig& config);

// The template file in a checkpoint or a PEFT folder, or "" if it has none.
std::string TemplateIn(const std::filesystem::path& folder);

// What `apply_chat_template` reads beside a tokenizer.
struct TokenizerChat {
  std::optional<TemplateSource> usual;
  std::optional<TemplateSource> for_tools;   // It is the one named "tool_use".
  std::map<std::string, std::string> roles;  // Such as "bos_token", with its spelling.
};

absl::StatusOr<TokenizerChat> ReadTokenizerChat(const v1::TokenizerPatch& tokenizer);

}  // namespace ballast::chat
