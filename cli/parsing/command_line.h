#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/parsing/command.h"

namespace ballast::cli {

// The messages that declare the command's options, `OutputSettings` among them.
std::vector<const google::protobuf::Descriptor*> OptionTypes(const Command& command);

// Reads the words after the command's name. An option's flag overrides its BALLAST_* environment
// variable, which overrides the --config file.
absl::StatusOr<Invocation> ReadCommandLine(const Command& command,
                                           std::span<const std::string> words);

}  // namespace ballast::cli
