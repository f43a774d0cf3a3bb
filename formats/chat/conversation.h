#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "formats/jinja/value.h"

namespace ballast::chat {

// A conversation as `apply_chat_template` takes it.
struct Conversation {
  jinja::Value::Items messages;  // Each is a dictionary with a `role`, and usually a `content`.
  std::vector<bool> trained;     // For each message, whether it is an answer to learn.
  jinja::Value tools = jinja::Value::None();
  jinja::Value variables;  // A dictionary of further variables for the template, or undefined.

  void Add(jinja::Value message, bool is_trained = false) {
    messages.push_back(std::move(message));
    trained.push_back(is_trained);
  }
};

inline jinja::Value MakeMessage(std::string_view role, std::string_view content) {
  using jinja::Value;
  return Value::Dict({{Value::String("role"), Value::String(role)},
                      {Value::String("content"), Value::String(content)}});
}

}  // namespace ballast::chat
