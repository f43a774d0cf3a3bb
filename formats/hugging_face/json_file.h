#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace ballast::hugging_face {

// An InvalidArgument error that starts with the file's name. `what` is the rest of the sentence,
// followed by the fix.
absl::Status Refusal(const std::filesystem::path& file, std::string_view what);

// Reads a file that must hold one JSON object.
absl::StatusOr<nlohmann::json> ReadObject(const std::filesystem::path& file);

}  // namespace ballast::hugging_face
