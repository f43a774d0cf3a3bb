#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace ballast::hugging_face {

// InvalidArgument that names the file. `what` completes a sentence, and adds the fix.
absl::Status Refusal(const std::filesystem::path& file, std::string_view what);

// Only an object is taken, and only one that is shallow enough to copy and print. The error's
// message completes a sentence.
absl::StatusOr<nlohmann::json> ParseObject(std::string_view text);

absl::StatusOr<nlohmann::json> ReadObject(const std::filesystem::path& file);

}  // namespace ballast::hugging_face
