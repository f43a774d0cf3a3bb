#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "absl/status/status.h"

namespace ballast::hugging_face {

// Calls `fill` to write files into a hidden folder, and then moves them into `folder` and syncs
// them. `folder` must be new or empty, and stays so on failure. The file named `last` is moved
// last, so its presence shows that the folder is complete.
absl::Status WriteNewFolder(
    const std::filesystem::path& folder, std::string_view last,
    const std::function<absl::Status(const std::filesystem::path& hidden)>& fill);

}  // namespace ballast::hugging_face
