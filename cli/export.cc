#include "cli/command.h"

namespace ballast::cli {
Command ExportCommand() { return {.name = "export"}; }
}  // namespace ballast::cli
