#pragma once

namespace ballast::chat {

// A Jinja template that writes conversations as MindSpeed-LLM's --prompt-type of that name does,
// and marks the same answers. It is empty for a name that stands for the model's own template, and
// there is none for an unknown name.
std::optional<std::string> TemplateOfPromptType(std::string_view name);

}  // namespace ballast::chat
