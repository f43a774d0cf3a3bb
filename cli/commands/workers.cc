#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "protocol/device.h"

namespace ballast::cli {
namespace {

const char* StateOf(const v1::Worker& worker) {
  if (!worker.connected()) return "DISCONNECTED";
  return worker.draining() ? "DRAINING" : "CONNECTED";
}

std::string DeviceOf(const v1::Worker& worker) {
  if (worker.device() != kCudaDevice) return kCpuDevice;
  return absl::StrCat(kCudaDevice, " (", worker.gpu_name(), ", ",
                      FormatBytes(worker.gpu_memory_bytes()), ")");
}

absl::StatusOr<ExitStatus> RunWorkers(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const Client client, Client::Dial(invocation));
  ABSL_ASSIGN_OR_RETURN(const v1::ListWorkersResponse response, client.Workers());
  if (invocation.json()) {
    for (const v1::Worker& worker : response.workers()) PrintJson(worker);
    return kDone;
  }
  std::vector<std::vector<std::string>> rows = {
      {"ID", "NAME", "STATE", "FREE SLOTS", "DEVICE", "CORES", "FREE MEMORY", "HTTP", "VERSION"}};
  for (const v1::Worker& worker : response.workers()) {
    rows.push_back({worker.worker_id(), worker.name(), StateOf(worker),
                    absl::StrCat(worker.free_slots(), "/", worker.slots()), DeviceOf(worker),
                    absl::StrCat(worker.cores()),
                    absl::StrCat(FormatBytes(worker.free_memory_bytes()), "/",
                                 FormatBytes(worker.memory_bytes())),
                    worker.http(), worker.version()});
  }
  PrintTable(rows);
  return kDone;
}

}  // namespace

Command WorkersCommand() {
  return {.name = "workers",
          .summary = "Lists the workers and their free slots.",
          .example = "--json",
          .options = {v1::ClientSettings::descriptor(), v1::CredentialSettings::descriptor()},
          .run = RunWorkers};
}

}  // namespace ballast::cli
