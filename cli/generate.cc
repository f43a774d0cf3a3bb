#include "cli/command.h"

namespace ballast::cli {
Command GenerateCommand() { return {.name = "generate"}; }
}  // namespace ballast::cli
