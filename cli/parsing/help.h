#pragma once

#include <span>
#include <string>

#include "cli/parsing/command.h"

namespace ballast::cli {

// The text of `ballast --help`.
std::string ProgramHelp(std::span<const Command> commands);

// The text of `ballast COMMAND --help`.
std::string CommandHelp(const Command& command);

}  // namespace ballast::cli
