#include "formats/files/json_object.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace ballast::formats {
namespace {

constexpr int kMaxJsonDepth = 64;

bool IsShallow(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '[' || text[i] == '{') {
      ++depth;
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    }
  }
  return depth <= kMaxJsonDepth;
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text) try {
  if (!IsShallow(text)) return absl::InvalidArgumentError("is nested too deeply");
  nlohmann::json json = nlohmann::json::parse(text);
  if (!json.is_object()) return absl::InvalidArgumentError("is not a JSON object");
  return absl::StatusOr<nlohmann::json>(std::in_place, std::move(json));
} catch (const nlohmann::json::parse_error& error) {
  const auto line = 1 + std::ranges::count(text.substr(0, error.byte - 1), '\n');
  return absl::InvalidArgumentError(absl::StrCat("is not valid JSON at line ", line));
} catch (const nlohmann::json::exception&) {
  return absl::InvalidArgumentError("has a number that is too large");
}

}  // namespace ballast::formats
