#include "cli/local/local_cluster.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ranges>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/system/signals.h"
#include "common/text.h"
#include "google/protobuf/json/json.h"
#include "protocol/device.h"
#include "worker/agent/machine.h"

namespace ballast::cli {
namespace {

constexpr int kMaxWorkers = 4;
constexpr absl::Duration kJoinTimeout = absl::Seconds(30);
constexpr absl::Duration kStopTimeout = absl::Seconds(3);
constexpr absl::Duration kPollInterval = absl::Milliseconds(5);

absl::StatusOr<std::filesystem::path> MakeTemporaryFolder() {
  const char* base = std::getenv("TMPDIR");
  std::string path =
      absl::StrCat(base != nullptr && *base != '\0' ? base : "/tmp", "/ballast-XXXXXX");
  if (mkdtemp(path.data()) != nullptr) return path;
  return absl::UnavailableError(absl::StrFormat(
      "Cannot make %s: %s. Set TMPDIR to a writable folder.", Quoted(path), ErrnoText(errno)));
}

// Sends the daemons SIGTERM and waits for them, allowing `to_save` for a checkpoint unless Ctrl-C
// is pressed. Their destructors kill any that remain.
void StopDaemons(std::span<const std::unique_ptr<Subprocess>> daemons, absl::Duration to_save) {
  const absl::Time soon = absl::Now() + kStopTimeout;
  const auto has_time = [&] {
    return absl::Now() < (InterruptIsPending() ? soon : soon + to_save);
  };
  for (const auto& daemon : daemons) daemon->Signal(SIGTERM);
  for (const auto& daemon : daemons) {
    while (daemon->Signal(0) && has_time()) absl::SleepFor(kPollInterval);
  }
}

}  // namespace

LocalCluster::~LocalCluster() {
  // The workers stop gracefully, so that each reaps its trainers. The coordinator is simply killed,
  // because its state is about to be removed.
  const double to_save = job_saves_ ? v1::WorkerSettings().drain_timeout() : 0;
  if (!daemons_.empty()) StopDaemons(std::span(daemons_).subspan(1), absl::Seconds(to_save));
  daemons_.clear();
  std::error_code ignored;
  if (!state_dir_.empty()) std::filesystem::remove_all(state_dir_, ignored);
}

absl::Status LocalCluster::Start(const v1::Plan& plan, int64_t gpu_bytes) {
  const int slots = plan.world_size();
  const bool on_gpus = gpu_bytes > 0;
  ABSL_ASSIGN_OR_RETURN(state_dir_, MakeTemporaryFolder());
  ABSL_ASSIGN_OR_RETURN(
      coordinator_,
      StartDaemon({"coordinator", "--state-dir", state_dir_.string(), "--listen", "127.0.0.1:0"}));
  ABSL_ASSIGN_OR_RETURN(client_, Client::Dial(coordinator_.grpc()));
  // A worker assigns GPUs from index 0, so two workers would assign the same GPU.
  const int workers = on_gpus ? 1 : std::min(slots, kMaxWorkers);
  const int cores_per_slot = std::max(1, agent::UsableCores() / slots);
  const int64_t bytes_per_slot =
      std::max(on_gpus ? plan.gpu_memory().host_bytes() : plan.memory().worst_case_peak_bytes(),
               agent::UsableMemoryBytes() / slots);
  for (int index = 0; index < workers; ++index) {
    const int own = (slots + index) / workers;
    std::vector<std::string> words = {"worker",
                                      "--coordinator",
                                      coordinator_.grpc(),
                                      "--name",
                                      absl::StrCat("local-", index),
                                      "--slots",
                                      absl::StrCat(own),
                                      "--cores",
                                      absl::StrCat(own * cores_per_slot),
                                      "--memory",
                                      absl::StrCat(own * bytes_per_slot),
                                      "--device",
                                      on_gpus ? kCudaDevice : kCpuDevice};
    if (on_gpus) words.insert(words.end(), {"--gpu-memory", absl::StrCat(gpu_bytes)});
    ABSL_ASSIGN_OR_RETURN(const v1::Listening worker, StartDaemon(std::move(words)));
    worker_addresses_.push_back(worker.http());
  }
  const absl::Time deadline = absl::Now() + kJoinTimeout;
  while (!CheckWorkers().ok() && absl::Now() < deadline) absl::SleepFor(kPollInterval);
  return CheckWorkers();
}

absl::Status LocalCluster::CheckWorkers() const {
  ABSL_ASSIGN_OR_RETURN(const v1::ListWorkersResponse joined, client().Workers());
  if (joined.workers_size() == std::ssize(worker_addresses_)) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("Only %d of this run's %d workers answer. Run the job again.",
                      joined.workers_size(), worker_addresses_.size()));
}

absl::StatusOr<v1::Listening> LocalCluster::StartDaemon(std::vector<std::string> arguments) {
  const std::string kind = arguments.front();
  arguments.insert(arguments.begin(), OwnExecutable().string());
  arguments.insert(arguments.end(), {"--http", "127.0.0.1:0", "--log-level", "error",
                                     "--stop-with-parent", "--json"});
  ABSL_ASSIGN_OR_RETURN(SocketPair output, OpenSocketPair());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Subprocess> daemon,
                        Subprocess::Start({.argv = arguments,
                                           .descriptors = {{STDOUT_FILENO, output.child.get()}},
                                           .parent_death_signal = SIGTERM}));
  output.child.Close();
  v1::Listening listening;
  ReadLines(output.parent.get(), [&listening](std::string_view line) {
    return !google::protobuf::json::JsonStringToMessage(line, &listening).ok();
  });
  if (listening.http().empty()) {
    return absl::UnavailableError(absl::StrFormat("This run's %s %s.", kind, daemon->Wait()));
  }
  daemons_.push_back(std::move(daemon));
  return listening;
}

}  // namespace ballast::cli
