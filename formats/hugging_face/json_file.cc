#include "formats/hugging_face/json_file.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/files/json_object.h"
#include "formats/files/text_file.h"
#include "nlohmann/json.hpp"

namespace ballast::hugging_face {
namespace {

constexpr int64_t kMaxJsonFileBytes = 100 << 20;

}  // namespace

absl::Status Refusal(const std::filesystem::path& file, std::string_view what) {
  // A long path is shortened from its end, so the file's own name is given apart.
  return absl::InvalidArgumentError(absl::StrCat(Quoted(file.filename().string()), " in ",
                                                 Quoted(file.parent_path().string()), " ", what));
}

absl::StatusOr<nlohmann::json> ReadObject(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::is_other(file, ignored)) {
    return Refusal(file, "is not a regular file. Replace it.");
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(file, kMaxJsonFileBytes));
  absl::StatusOr<nlohmann::json> json = formats::ParseJsonObject(text);
  if (json.ok()) return json;
  return Refusal(file, absl::StrCat(json.status().message(), ". Correct it, or fetch it again."));
}

}  // namespace ballast::hugging_face
