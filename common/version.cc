#include "common/version.h"

namespace ballast {

std::string_view Version() { return BALLAST_VERSION; }

}  // namespace ballast
