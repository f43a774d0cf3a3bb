#pragma once

#include "absl/status/statusor.h"
#include "cli/parsing/command.h"
#include "common/service/credentials.h"

namespace ballast::cli {

// For a command that has `CredentialSettings`. No error quotes a file's content.
absl::StatusOr<Credentials> ReadCredentials(const Invocation& invocation);

}  // namespace ballast::cli
