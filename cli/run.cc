#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/follow.h"
#include "cli/job_input.h"
#include "cli/local_cluster.h"
#include "cli/output.h"
#include "common/signals.h"

namespace ballast::cli {
namespace {

// Every rank is a process with libtorch loaded.
constexpr int kMaxLocalRanks = 256;

void PrintAddresses(const LocalCluster& cluster) {
  PrintErrorLine(absl::StrFormat("Coordinator: %s, http://%s/", cluster.coordinator().grpc(),
                                 cluster.coordinator().http()));
  std::string line = "Workers' metrics:";
  for (const std::string& address : cluster.worker_addresses()) {
    absl::StrAppend(&line, " http://", address, "/metrics");
  }
  PrintErrorLine(line);
}

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const v1::JobSpec spec, ReadJob(invocation));
  // The workers' files are this machine's, so bad data is named with the job's other mistakes.
  const v1::ValidateJobResponse validation = ValidateHere(spec, formats::MissingFiles::kError);
  if (!ReportBeforeLaunch(validation, invocation.json())) return kRefused;
  const int ranks = validation.plan().world_size();
  if (ranks > kMaxLocalRanks) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "`ballast run` starts at most %d ranks. Lower --world-size, or use `ballast submit`.",
        kMaxLocalRanks));
  }

  BlockStopSignals();
  LocalCluster cluster;
  ABSL_RETURN_IF_ERROR(cluster.Start(ranks));
  PrintAddresses(cluster);
  const Client& client = cluster.client();
  ABSL_ASSIGN_OR_RETURN(const v1::Job job, client.Submit(spec, ""));
  const StopSignalWatcher watcher([&] { client.Cancel(job.job_id()).IgnoreError(); });
  return FollowJob(client, job.job_id(),
                   {.json = invocation.json(), .patience = absl::Seconds(1), .check = [&cluster] {
                      return cluster.CheckWorkers();
                    }});
}

}  // namespace

Command RunCommand() {
  return {.name = "run",
          .summary = "Trains a job on this machine, through a private coordinator and workers.",
          .operand = Operand::kJob,
          .options = {v1::JobInputSettings::descriptor()},
          .run = Run};
}

}  // namespace ballast::cli
