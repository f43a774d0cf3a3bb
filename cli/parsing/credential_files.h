#pragma once

#include "absl/status/statusor.h"
#include "cli/parsing/command.h"
#include "common/service/credentials.h"

namespace ballast::cli {

// Reads and checks the files that the command's `CredentialSettings` name. No error quotes a file's
// content.
absl::StatusOr<Credentials> ReadCredentials(const Invocation& invocation);

}  // namespace ballast::cli
