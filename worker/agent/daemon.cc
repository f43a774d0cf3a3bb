#include "worker/agent/daemon.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/http_server.h"
#include "common/signals.h"
#include "common/text.h"
#include "worker/agent/agent.h"
#include "worker/agent/machine.h"

namespace ballast::agent {
namespace {

absl::StatusOr<std::string> TrainerProgram(const v1::WorkerSettings& settings) {
  std::string program = settings.has_trainer()
                            ? settings.trainer()
                            : OwnExecutable().replace_filename("ballast-trainer").string();
  if (access(program.c_str(), X_OK) == 0) return program;
  return absl::InvalidArgumentError(
      absl::StrFormat("Cannot run the trainer %s: %s. Put it there, or give --trainer its path.",
                      Quoted(program), ErrnoText(errno)));
}

v1::Worker Describe(const v1::WorkerSettings& settings, Address http, const std::string& release) {
  if (IsWildcard(http.host)) http.host = settings.advertise();
  v1::Worker worker;
  worker.set_worker_id("w" + RandomHex(6));
  worker.set_name(settings.has_name() ? settings.name() : HostName());
  worker.set_slots(settings.slots());
  worker.set_cores(settings.has_cores() ? settings.cores() : UsableCores());
  worker.set_memory_bytes(settings.has_memory() ? settings.memory() : UsableMemoryBytes());
  worker.set_http(http.ToString());
  worker.set_version(release);
  return worker;
}

}  // namespace

absl::Status ServeWorker(const v1::WorkerSettings& settings, const Credentials& credentials,
                         const formats::Roots& roots, const std::string& release,
                         const std::function<void(const v1::Listening&)>& while_serving) {
  ABSL_ASSIGN_OR_RETURN(const Address coordinator,
                        ParseAddress("coordinator", settings.coordinator()));
  ABSL_ASSIGN_OR_RETURN(const Address http_address, ParseAddress("http", settings.http()));
  ABSL_ASSIGN_OR_RETURN(const std::string trainer, TrainerProgram(settings));

  WorkerMetrics metrics(settings.slots(), absl::Seconds(settings.metrics_retention()));
  CoordinatorLink link(coordinator, credentials);
  ABSL_ASSIGN_OR_RETURN(
      const auto http,
      HttpServer::Start(http_address, DaemonRoutes(metrics, [&link] { return link.connected(); })));
  const v1::Worker self = Describe(settings, http->address(), release);
  Agent agent(trainer, roots, settings.advertise(), MachineFacts(self.cores(), self.slots()), link,
              metrics);
  link.Start(self, [&agent](const v1::CoordinatorMessage& message) { agent.Handle(message); });

  v1::Listening listening;
  listening.set_http(http->address().ToString());
  while_serving(listening);
  // Not a second SIGTERM: a scheduler and a dying parent may each send one.
  absl::Notification interrupted;
  const StopSignalWatcher watcher([&interrupted](int number) {
    if (number == SIGINT && !interrupted.HasBeenNotified()) interrupted.Notify();
  });
  agent.Drain(absl::Seconds(settings.drain_timeout()), interrupted);
  link.Stop();
  return absl::OkStatus();
}

}  // namespace ballast::agent
