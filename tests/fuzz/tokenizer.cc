#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
void TokenizerFiles(std::string_view) {}
}  // namespace ballast::fuzz
