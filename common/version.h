#pragma once

#include <string_view>

namespace ballast {

std::string_view Version();

}  // namespace ballast
