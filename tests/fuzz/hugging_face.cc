#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
void ModelFolder(std::string_view) {}
}  // namespace ballast::fuzz
