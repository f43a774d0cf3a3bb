#pragma once

#include <string_view>

namespace ballast {

// The project's version, as the build declares it.
std::string_view Version();

}  // namespace ballast
