#include "cli/local/chat_input.h"

#include <optional>

namespace ballast::cli {

std::optional<ChatConfig> ChatConfigOf(const Invocation& invocation) {
  const auto& given = invocation.Get<v1::ChatSettings>();
  if (!given.chat() && !given.has_chat_template() && !given.has_prompt_type() &&
      !given.has_enable_thinking() && !given.has_chat_template_date())
    return std::nullopt;
  return ChatConfig{.template_file = given.chat_template(),
                    .prompt_type = given.prompt_type(),
                    .enable_thinking = ParseSwitch(given.enable_thinking()),
                    .date = given.chat_template_date()};
}

std::optional<ChatConfig> RecordConfigOf(const Invocation& invocation) {
  const auto& given = invocation.Get<v1::RecordSettings>();
  std::optional<ChatConfig> config = ChatConfigOf(invocation);
  const bool names_records =
      given.has_handler_name() && given.handler_name() != "GeneralPretrainHandler";
  if (!config && (given.has_map_keys() || names_records)) config.emplace();
  if (config) config->map_keys = given.map_keys();
  return config;
}

}  // namespace ballast::cli
