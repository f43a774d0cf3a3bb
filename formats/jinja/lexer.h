#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/jinja/value.h"

namespace ballast::jinja {

struct Token {
  enum class Kind { kText, kOpenOutput, kOpenBlock, kClose, kName, kLiteral, kOperator, kEnd };

  Kind kind = Kind::kEnd;
  std::string text;  // It is set for kText, kName and kOperator.
  Value literal;
  int line = 1;
};

// Applies transformers' `trim_blocks` and `lstrip_blocks`, and drops comments. The last token is
// kEnd. After an error, `line` says where it is.
std::vector<Token> Tokenize(std::string_view source, int& line);

}  // namespace ballast::jinja
