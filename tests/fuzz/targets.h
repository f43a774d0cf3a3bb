#pragma once

#include <map>
#include <string>
#include <string_view>

namespace ballast::fuzz {

// Gives any bytes to a parser, and aborts if the answer breaks a promise of the parser's.
using Target = void (*)(std::string_view input);

// By name, which is also that of the target's folder in seeds/.
const std::map<std::string, Target>& Targets();

}  // namespace ballast::fuzz
