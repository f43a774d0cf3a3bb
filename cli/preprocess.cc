#include "cli/command.h"

namespace ballast::cli {
Command PreprocessCommand() { return {.name = "preprocess"}; }
}  // namespace ballast::cli
