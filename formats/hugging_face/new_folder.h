#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "absl/status/status.h"

namespace ballast::hugging_face {

// Lets `fill` write files into a hidden folder, and then makes them `folder`'s, durably. `folder`
// must be new or empty, and stays so on failure. Whenever it has the file `last`, it has them all.
absl::Status WriteNewFolder(
    const std::filesystem::path& folder, std::string_view last,
    const std::function<absl::Status(const std::filesystem::path& hidden)>& fill);

}  // namespace ballast::hugging_face
