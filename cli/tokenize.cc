#include "cli/command.h"

namespace ballast::cli {
Command TokenizeCommand() { return {.name = "tokenize"}; }
}  // namespace ballast::cli
