#include "data/json_line.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "nlohmann/json.hpp"

namespace ballast::data {
namespace {

// Returns 1 for the escape of a high surrogate, 2 for that of a low one, and otherwise 0.
int SurrogateAt(std::string_view text) {
  uint32_t code = 0;
  if (!text.starts_with("\\u") || text.size() < 6 || !absl::SimpleHexAtoi(text.substr(2, 4), &code))
    return 0;
  return code >> 11 == 0xD800 >> 11 ? 1 + static_cast<int>(code >> 10 & 1) : 0;
}

bool IsBeyondJson(std::string_view word) {
  double value = 0;
  const bool is_number = word.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
                         absl::SimpleAtod(word, &value);
  return word == "NaN" || word == "Infinity" || word == "-Infinity" ||
         (is_number && std::isinf(value));
}

nlohmann::json ParseLine(std::string_view line) {
  return nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
}

}  // namespace

std::string AsStrictJson(std::string_view line, char stand_in) {
  std::string strict;
  std::string_view rest = line;
  for (bool in_string = false; !rest.empty();) {
    size_t length = 1;
    std::string_view instead;
    if (rest.front() == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      length = std::max<size_t>(1, std::min(rest.find_first_of("\",:[]{} \t\r"), rest.size()));
      if (IsBeyondJson(rest.substr(0, length))) instead = "null";
    } else if (const int half = SurrogateAt(rest); half > 0) {
      length = half == 1 && SurrogateAt(rest.substr(6)) == 2 ? 12 : 6;
      if (length == 6) instead = {&stand_in, 1};
    } else if (rest.front() == '\\') {
      length = std::min<size_t>(2, rest.size());
    }
    strict += instead.empty() ? rest.substr(0, length) : instead;
    rest.remove_prefix(length);
  }
  return strict;
}

absl::StatusOr<std::string> TextOfJsonLine(std::string_view line, const std::string& key) {
  nlohmann::json object = ParseLine(line);
  const bool is_strict = !object.is_discarded();
  if (!is_strict) object = ParseLine(AsStrictJson(line, '0'));
  if (object.is_discarded()) {
    return absl::InvalidArgumentError(IsUtf8(line)
                                          ? "This is not JSON. Write one whole object on each line."
                                          : "This is not UTF-8. Save the file as UTF-8.");
  }
  const std::string shown = Printable(key);
  const auto text = object.find(key);
  const auto has = [&object](const char* name) { return object.contains(name); };
  if (text == object.end() &&
      std::ranges::any_of(
          std::array{"messages", "conversations", "instruction", "chosen", "completion"}, has)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        R"(This is a conversation, and has no "%s". Give a job --stage sft or dpo, and a command --chat.)",
        shown));
  }
  if (text == object.end() || !text->is_string()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        R"(There is no "%s" string%s. Write one {"%s": "..."} on each line.)", shown,
        text == object.end() ? ""
                             : absl::StrFormat(", but a value of the type %s", text->type_name()),
        shown));
  }
  // A text with a stand-in changes when the stand-in does.
  if (!is_strict && ParseLine(AsStrictJson(line, '1'))[key] != *text) {
    return absl::InvalidArgumentError(absl::StrFormat(
        R"(The "%s" string has half of a surrogate pair, such as \ud83d, which is no character. Remove it.)",
        shown));
  }
  return std::move(text->get_ref<std::string&>());
}

}  // namespace ballast::data
