// ballast-trainer runs one rank. A worker starts it and sends it its assignment.
#include <ATen/Parallel.h>

#include <chrono>
#include <cstdio>
#include <exception>

#include "common/plan_layout.h"
#include "worker/trainer/from_plan.h"
#include "worker/trainer/kernels/allocator.h"
#include "worker/trainer/training_loop.h"
#include "worker/trainer/worker_link.h"

namespace ballast::trainer {
namespace {

parallel::Meeting MeetingOf(const v1::Assignment& assignment, WorkerLink& link) {
  return {
      .host = assignment.host(),
      .timeout = std::chrono::minutes(assignment.plan().args().distributed_timeout_minutes()),
      .announce =
          [&link](const parallel::Endpoint& endpoint) {
            v1::TrainerReport report;
            report.mutable_rendezvous()->set_host(endpoint.host);
            report.mutable_rendezvous()->set_port(endpoint.port);
            link.Send(report);
          },
      .await =
          [&link] {
            const v1::Rendezvous rendezvous = link.AwaitRendezvous();
            return parallel::Endpoint{rendezvous.host(), rendezvous.port()};
          },
  };
}

[[noreturn]] void RunRank(const v1::Assignment& assignment, WorkerLink& link) {
  const v1::Plan& plan = assignment.plan();
  if (const absl::Status status = CheckPatchesAreKnown(plan); !status.ok()) {
    link.Exit(v1::RankExit::CAUSE_FATAL, status.message());
  }
  // Outside the `try`, so that the cause is reported before the peers see their sockets close.
  std::optional<parallel::Communicator> communicator;
  try {
    kernels::InstallTensorAllocator();
    at::set_num_threads(assignment.threads());
    communicator.emplace(GridOf(plan, assignment.id().rank()), MeetingOf(assignment, link));
    Train(plan, *communicator, link);
    link.Exit(v1::RankExit::CAUSE_FINISHED, "");
  } catch (const parallel::PeerError& error) {
    link.Exit(v1::RankExit::CAUSE_PEER_LOST, error.what());
  } catch (const c10::Error& error) {
    link.Exit(v1::RankExit::CAUSE_FATAL, error.what_without_backtrace());
  } catch (const std::exception& error) {
    link.Exit(v1::RankExit::CAUSE_FATAL, error.what());
  }
}

}  // namespace
}  // namespace ballast::trainer

int main() {
  ballast::trainer::WorkerLink link;
  ballast::v1::Assignment assignment;
  if (link.ReceiveAssignment(assignment)) ballast::trainer::RunRank(assignment, link);
  std::fputs("ballast-trainer is started by a worker. To train a job, use `ballast run`.\n",
             stderr);
  return 2;
}
