#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
void LaunchScript(std::string_view) {}
}  // namespace ballast::fuzz
