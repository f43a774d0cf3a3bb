#include "formats/hugging_face/json_file.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "nlohmann/json.hpp"

namespace ballast::hugging_face {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxFileBytes = 100 << 20;

bool IsShallow(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '[' || text[i] == '{') {
      ++depth;
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    }
  }
  return depth <= kMaxDepth;
}

}  // namespace

absl::Status Refusal(const std::filesystem::path& file, std::string_view what) {
  // A long path is shortened from its end, so the file's own name is given apart.
  return absl::InvalidArgumentError(absl::StrCat(Quoted(file.filename().string()), " in ",
                                                 Quoted(file.parent_path().string()), " ", what));
}

absl::StatusOr<nlohmann::json> ParseObject(std::string_view text) try {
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

absl::StatusOr<nlohmann::json> ReadObject(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::is_other(file, ignored)) {
    return Refusal(file, "is not a regular file. Replace it.");
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(file, kMaxFileBytes));
  absl::StatusOr<nlohmann::json> json = ParseObject(text);
  if (json.ok()) return json;
  return Refusal(file, absl::StrCat(json.status().message(), ". Mend it, or fetch it again."));
}

}  // namespace ballast::hugging_face
