#include "cli/command.h"

namespace ballast::cli {
Command ScoreCommand() { return {.name = "score"}; }
}  // namespace ballast::cli
