#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace ballast::formats {

// Parses a JSON object. It refuses one that is nested so deeply that copying or printing it could
// overflow the stack. An error's message lacks its subject, as in "is not a JSON object".
absl::StatusOr<nlohmann::json> ParseJsonObject(std::string_view text);

}  // namespace ballast::formats
