#include "cli/command.h"

namespace ballast::cli {
Command ConvertCommand() { return {.name = "convert"}; }
}  // namespace ballast::cli
