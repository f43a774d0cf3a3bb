#pragma once

#include <optional>

#include "cli/parsing/command.h"
#include "plan/data.h"

namespace ballast::cli {

// What `tokenize`, `preprocess` and `generate` make of their `ChatSettings`. It is nothing unless
// one of them is given.
std::optional<ChatConfig> ChatConfigOf(const Invocation& invocation);

// The same, with the command's `RecordSettings` too. Keys or a handler for records imply --chat.
std::optional<ChatConfig> RecordConfigOf(const Invocation& invocation);

}  // namespace ballast::cli
