#include <algorithm>
#include <csignal>
#include <optional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "cli/client/client.h"
#include "cli/client/follow.h"
#include "cli/client/job_input.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/local_cluster.h"
#include "cli/local/local_device.h"
#include "common/system/signals.h"
#include "features/memory_advice.h"
#include "plan/read.h"
#include "worker/agent/gpus.h"
#include "worker/agent/machine.h"
#include "worker/agent/trainer_launch.h"

namespace ballast::cli {
namespace {

// Every rank is a process with libtorch loaded.
constexpr int kMaxLocalRanks = 256;

void PrintAddresses(const LocalCluster& cluster) {
  PrintErrorLine(absl::StrFormat("Page: http://%s/ (gRPC at %s)", cluster.coordinator().http(),
                                 cluster.coordinator().grpc()));
  std::string line = "Workers' metrics:";
  for (const std::string& address : cluster.worker_addresses()) {
    absl::StrAppend(&line, " http://", address, "/metrics");
  }
  PrintErrorLine(line);
}

void SayHowToGoOn(const v1::Job& job, const v1::Args& args) {
  if (job.state() != v1::JOB_STATE_CANCELLED || job.checkpoint_iteration() == 0) return;
  PrintErrorLine(absl::StrCat(
      "To go on, run the same command again",
      args.load().empty() ? absl::StrCat(" with --load ", Quoted(args.save())) : "", "."));
}

struct LocalJob {
  v1::ValidateJobResponse validation;
  int64_t gpu_bytes = 0;  // The memory of each GPU, or 0 on the CPU.
};

// Validates the job and chooses its device. The workers will use this machine's files and GPUs, so
// a missing file or GPU is reported together with the job's other errors.
LocalJob ValidateLocally(const v1::JobSpec& spec, const Invocation& invocation) {
  const v1::Facts facts = ReadLocalFacts(spec, preflight::MissingFiles::kError);
  features::Resolution job = features::Resolve(spec, facts);
  const std::optional<int64_t> given = MemoryPerRank(invocation);
  const LocalDevice device =
      ChooseLocalDevice(job.spec.device(), job.plan, given, job.valid && agent::HasGpuDriver(),
                        [] { return agent::QueryGpus({agent::DefaultTrainerPath()}); });
  const bool refused = device.diagnostic && device.diagnostic->severity() == v1::Diagnostic::ERROR;
  features::MemoryLimit limit{given.value_or(agent::UsableMemoryBytes() / job.plan.world_size())};
  if (device.gpu_bytes > 0) limit = {device.gpu_bytes, true};
  // Only a job that may not fit is resolved again, to find the flags that would make it fit.
  if (!refused && limit.EstimateIn(job.plan).worst_case_peak_bytes() > limit.bytes) {
    job = features::ResolveWithin(spec, facts, limit);
  }
  if (device.diagnostic) {
    job.diagnostics.insert(refused ? job.diagnostics.begin() : job.diagnostics.end(),
                           *device.diagnostic);
  }
  job.valid = job.valid && !refused;
  return {job.ToResponse(), device.gpu_bytes};
}

absl::StatusOr<ExitStatus> RunLocally(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobInput input, ReadJob(invocation));
  const v1::JobSpec& spec = input.spec;
  const LocalJob local = ValidateLocally(spec, invocation);
  const v1::ValidateJobResponse validation = input.Prepended(local.validation);
  if (!ReportBeforeLaunch(validation, invocation.json())) return kRefused;
  const int ranks = validation.plan().world_size();
  if (ranks > kMaxLocalRanks) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "`ballast run` starts at most %d ranks. Lower --world-size, or use `ballast submit`.",
        kMaxLocalRanks));
  }

  BlockStopSignals();
  const bool job_saves = plan::SaveConfigOf(validation.plan()).has_value();
  LocalCluster cluster(job_saves);
  ABSL_RETURN_IF_ERROR(cluster.Start(validation.plan(), local.gpu_bytes));
  PrintAddresses(cluster);
  const Client& client = cluster.client();
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, client.Submit(spec, ""));
  // One signal to every process arrives here many times, so only a second Ctrl-C forces the stop.
  const StopSignalWatcher watcher([&, signals = 0, interrupts = 0](int number) mutable {
    const bool force = number == SIGINT && ++interrupts > 1;
    if ((++signals == 1 || number == SIGINT) && !force && job_saves) {
      PrintErrorLine("Saving before the job stops. Press Ctrl-C again to stop without that.");
    }
    client.Cancel(job.job_id(), force).IgnoreError();
  });
  // A job would wait for ever for a worker that has died.
  absl::Notification ended;
  const std::jthread guard([&] {
    absl::Status workers;
    while (workers.ok() && !ended.WaitForNotificationWithTimeout(absl::Seconds(1))) {
      workers = cluster.CheckWorkers();
    }
    if (workers.ok()) return;
    PrintErrorLine(absl::StrCat("error: ", workers.message()));
    client.Cancel(job.job_id()).IgnoreError();
  });
  const absl::Cleanup stop_guard = [&ended] { ended.Notify(); };
  absl::StatusOr<ExitStatus> result = FollowJob(
      client, job.job_id(), {.json = invocation.json(), .reconnect_timeout = absl::Seconds(1)});
  if (const absl::StatusOr<v1::Job> last = client.Get(job.job_id()); last.ok())
    SayHowToGoOn(*last, validation.plan().args());
  return result;
}

}  // namespace

Command RunCommand() {
  return {.name = "run",
          .summary = "Trains a job on this machine, through a private coordinator and workers.",
          .example = "job.yaml --world-size 2 --save ckpt --load ckpt",
          .operand = Operand::kJob,
          .options = {v1::JobInputSettings::descriptor(), v1::MemorySettings::descriptor()},
          .run = RunLocally};
}

}  // namespace ballast::cli
