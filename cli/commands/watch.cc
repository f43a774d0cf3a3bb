#include "absl/status/status_macros.h"
#include "cli/client/client.h"
#include "cli/client/follow.h"
#include "cli/commands/commands.h"

namespace ballast::cli {
namespace {

absl::StatusOr<ExitStatus> RunWatch(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  return FollowJob(client, invocation.operands.front(),
                   {.json = invocation.json(), .reconnect_timeout = kReconnectTimeout});
}

}  // namespace

Command WatchCommand() {
  return {.name = "watch",
          .summary = "Follows a job from its start to its end. Ctrl-C only detaches.",
          .example = "j3fa8c01b77e2",
          .operand = Operand::kJobId,
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor()},
          .run = RunWatch};
}

}  // namespace ballast::cli
