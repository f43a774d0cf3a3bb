#pragma once

#include <span>
#include <string>

#include "cli/parsing/command.h"

namespace ballast::cli {

std::string ProgramHelp(std::span<const Command> commands);

std::string CommandHelp(const Command& command);

}  // namespace ballast::cli
