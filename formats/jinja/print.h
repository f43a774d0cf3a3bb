#pragma once

#include <optional>
#include <string>

#include "formats/jinja/value.h"

namespace ballast::jinja {

// Python's `str`, except that an undefined value is empty.
std::string ToText(const Value& value);

// The arguments of Python's `json.dumps`, with transformers' defaults.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

std::string ToJson(const Value& value, const JsonStyle& style = {});

}  // namespace ballast::jinja
