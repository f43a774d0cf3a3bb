// `ballast coordinator` and `ballast worker`, which start and stop alike.
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/command.h"
#include "cli/output.h"
#include "common/address.h"
#include "common/logging.h"
#include "common/signals.h"
#include "common/text.h"
#include "server/daemon.h"
#include "worker/agent/daemon.h"

namespace ballast::cli {
namespace {

absl::Status CheckHost(const Invocation& invocation, std::string_view flag,
                       const std::string& host) {
  if (IsLoopback(host) || invocation.Get<v1::CredentialSettings>().insecure())
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "--%s %s is beyond loopback, and Ballast has no access control. On a network that you trust, "
      "add --insecure.",
      flag, Quoted(host)));
}

absl::Status CheckAddress(const Invocation& invocation, std::string_view flag,
                          const std::string& text) {
  ABSL_ASSIGN_OR_RETURN(const Address address, ParseAddress(flag, text));
  return CheckHost(invocation, flag, address.host);
}

// Returns what the daemon does while it serves: say where it listens, and wait for a signal.
std::function<void(const v1::Listening&)> Prepare(const Invocation& invocation,
                                                  std::string_view daemon) {
  const auto& settings = invocation.Get<v1::DaemonSettings>();
  ConfigureLogging(daemon, settings.log_format(), settings.log_level());
  BlockStopSignals();
  return [json = invocation.json()](const v1::Listening& listening) {
    if (json) PrintJson(listening);
    Log(LogLevel::kInfo, {},
        absl::StrCat("Listening on ", listening.has_grpc() ? listening.grpc() + " and " : "",
                     "http://", listening.http(), "/."));
    WaitForStopSignal();
    Log(LogLevel::kInfo, {}, "Stopping.");
  };
}

absl::StatusOr<ExitStatus> RunCoordinator(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::CoordinatorSettings>();
  ABSL_RETURN_IF_ERROR(CheckAddress(invocation, "listen", settings.listen()));
  ABSL_RETURN_IF_ERROR(CheckAddress(invocation, "http", settings.http()));
  ABSL_RETURN_IF_ERROR(server::ServeCoordinator(settings, Prepare(invocation, "coordinator")));
  return kDone;
}

absl::StatusOr<ExitStatus> RunWorker(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::WorkerSettings>();
  ABSL_RETURN_IF_ERROR(CheckAddress(invocation, "http", settings.http()));
  ABSL_RETURN_IF_ERROR(CheckHost(invocation, "advertise", settings.advertise()));
  ABSL_RETURN_IF_ERROR(agent::ServeWorker(settings, Prepare(invocation, "worker")));
  return kDone;
}

}  // namespace

Command CoordinatorCommand() {
  return {.name = "coordinator",
          .summary = "Serves the API, keeps the jobs, and schedules them on workers.",
          .options = {v1::CoordinatorSettings::descriptor(), v1::DaemonSettings::descriptor(),
                      v1::CredentialSettings::descriptor()},
          .run = RunCoordinator};
}

Command WorkerCommand() {
  return {.name = "worker",
          .summary = "Offers this machine's slots to a coordinator.",
          .options = {v1::WorkerSettings::descriptor(), v1::DaemonSettings::descriptor(),
                      v1::CredentialSettings::descriptor()},
          .run = RunWorker};
}

}  // namespace ballast::cli
