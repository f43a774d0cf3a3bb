// ballast-trainer runs one rank. A worker starts it, with its roots as the arguments, and sends it
// its assignment.
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>
#include <thread>

#include <ATen/Parallel.h>

#include "absl/strings/str_cat.h"
#include "common/system/signals.h"
#include "formats/files/retry.h"
#include "plan/read.h"
#include "preflight/confinement.h"
#include "protocol/device.h"
#include "worker/trainer/base/allocator.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"
#include "worker/trainer/loop/throw_if_error.h"
#include "worker/trainer/loop/training_loop.h"
#include "worker/trainer/process/gpu_setup.h"
#include "worker/trainer/process/inference.h"
#include "worker/trainer/process/worker_link.h"
#include "worker/trainer/selftest/check_kernels.h"

namespace ballast::trainer {
namespace {

at::Device DeviceOf(const v1::Assignment& assignment) {
  if (assignment.device() != kCudaDevice) return at::kCPU;
  return {at::kCUDA, static_cast<at::DeviceIndex>(assignment.gpu())};
}

distributed::Rendezvous RendezvousOf(const v1::Assignment& assignment, WorkerLink& link) {
  return {
      .host = assignment.host(),
      .timeout = plan::DistributedTimeoutOf(assignment.plan()),
      .announce =
          [&link](const distributed::Endpoint& endpoint) {
            v1::TrainerReport report;
            report.mutable_rendezvous()->set_host(endpoint.host);
            report.mutable_rendezvous()->set_port(endpoint.port);
            link.Send(report);
          },
      .await =
          [&link] {
            const v1::Rendezvous rendezvous = link.AwaitRendezvous();
            return distributed::Endpoint{rendezvous.host(), rendezvous.port()};
          },
      .device = DeviceOf(assignment),
  };
}

// LLVM's OpenMP runtime removes its file in /dev/shm only at a normal exit, and a trainer ends by
// `_exit`. So the runtime is initialized here, which starts no thread, and the file is removed.
void StartOpenMp() {
  omp_get_max_threads();
  shm_unlink(absl::StrCat("/__KMP_REGISTERED_LIB_", getpid(), "_", getuid()).c_str());
}

// Maps the shared memory in which the worker watches this rank's progress. If that fails the rank
// still trains, until its worker takes it for stalled.
void ShareStatus() {
  constexpr auto kPulse = std::chrono::milliseconds(100);
  void* const page =
      mmap(nullptr, sizeof(RankStatus), PROT_READ | PROT_WRITE, MAP_SHARED, kRankStatusFd, 0);
  if (page == MAP_FAILED) return;
  RankStatus& status = *static_cast<RankStatus*>(page);
  progress::ReportTo(status);
  std::thread([&status, kPulse] {
    for (;; std::this_thread::sleep_for(kPulse)) ++status.pulse;
  }).detach();
}

[[noreturn]] void ExitAfter(int threads, WorkerLink& link, const std::function<void()>& work) {
  try {
    base::InstallTensorAllocator();
    at::set_num_threads(threads);
    work();
    link.Exit(v1::RankExit::CAUSE_FINISHED, "");
  } catch (const distributed::PeerError& error) {
    link.Exit(v1::RankExit::CAUSE_PEER_LOST, error.what());
  } catch (const StorageError& error) {
    link.Exit(v1::RankExit::CAUSE_CRASHED, error.what());
  } catch (const c10::AcceleratorError& error) {
    link.Exit(v1::RankExit::CAUSE_CRASHED, error.what_without_backtrace());
  } catch (const kernels::cuda::GpuError& error) {
    link.Exit(v1::RankExit::CAUSE_CRASHED, error.what());
  } catch (const c10::Error& error) {
    link.Exit(
        HasFaulted(base::ThreadDevice()) ? v1::RankExit::CAUSE_CRASHED : v1::RankExit::CAUSE_FATAL,
        error.what_without_backtrace());
  } catch (const std::exception& error) {
    link.Exit(v1::RankExit::CAUSE_FATAL, error.what());
  }
}

// The check of the job's files has found the owner's folders, so one that is missing may come back.
absl::StatusOr<preflight::Roots> NarrowToOwner(const preflight::Roots& roots,
                                               const v1::Assignment& assignment) {
  const auto& folders = assignment.folders();
  const v1::Args& args = assignment.plan().args();
  absl::StatusOr<preflight::Roots> narrow;
  formats::RetryFor(args.storage_retry_seconds(), [&] {
    narrow = roots.Within({folders.begin(), folders.end()});
    return folders.empty() || (narrow.ok() && narrow->Check(args).empty());
  });
  return narrow;
}

// A profiler trace is not worth refusing a job for.
void DropProfileOutside(const preflight::Roots& roots, ReportConfig& reports, WorkerLink& link) {
  if (!reports.profile || roots.Allow(reports.profile->folder)) return;
  reports.profile.reset();
  link.Log(absl::StrCat("No profiler trace is written, since its folder is outside ", roots.name(),
                        "."));
}

[[noreturn]] void RunRank(const v1::Assignment& assignment,
                          const absl::StatusOr<preflight::Roots>& roots, WorkerLink& link) {
  const v1::Plan& plan = assignment.plan();
  if (const absl::Status status = plan::CheckPatchesAreKnown(plan); !status.ok()) {
    link.Exit(v1::RankExit::CAUSE_FATAL, status.message());
  }
  ShareStatus();
  // The job's paths are checked again, since the first check may be old or another worker's.
  if (!roots.ok()) link.Exit(v1::RankExit::CAUSE_FATAL, roots.status().message());
  if (const std::vector<v1::Diagnostic> errors = roots->Check(plan.args()); !errors.empty()) {
    link.Exit(v1::RankExit::CAUSE_FATAL, errors.front().message());
  }
  JobConfig job = plan::JobConfigOf(plan);
  DropProfileOutside(*roots, job.reports, link);
  StopRequest stop([&link] { link.Exit(v1::RankExit::CAUSE_DRAINED, "It got SIGTERM."); });
  std::optional<kernels::ScopedReferenceBackend> reference;
  if (job.engine.reference_kernels) reference.emplace();
  // It outlives the work, so that a failure is reported before the peers see their sockets close.
  std::optional<distributed::Communicator> communicator;
  ExitAfter(assignment.threads(), link, [&] {
    const layout::ModelShape& shape = job.engine.model.shape;
    communicator.emplace(job.grid.At(assignment.id().rank()), RendezvousOf(assignment, link),
                         distributed::GroupNeeds{job.save.has_value(), shape.has_experts(),
                                                 shape.shares_embedding()});
    const v1::RankExit exit = Train(assignment, job, *communicator, stop, link);
    link.Exit(exit.cause(), exit.message());
  });
}

[[noreturn]] void ReportGpus(WorkerLink& link) {
  v1::TrainerReport report;
  *report.mutable_gpus() = ListGpus();
  link.Send(report);
  link.Exit(v1::RankExit::CAUSE_FINISHED, "");
}

[[noreturn]] void RunKernelTest(const v1::KernelTest& test, WorkerLink& link) {
  const at::Device device = test.device() == kCudaDevice ? at::Device(at::kCUDA, 0) : at::kCPU;
  ExitAfter(test.threads(), link, [&] { selftest::CheckKernels(device, link); });
}

[[noreturn]] void RunQuery(const v1::Query& query, WorkerLink& link) {
  ExitAfter(query.threads(), link, [&] { RunInference(query, link); });
}

}  // namespace
}  // namespace ballast::trainer

int main(int argc, char** argv) {
  ballast::BlockStopSignals();
  // Past a limit on file size, a write should fail with its cause rather than kill the rank.
  std::signal(SIGXFSZ, SIG_IGN);
  ballast::trainer::StartOpenMp();
  ballast::trainer::WorkerLink link;
  const ballast::v1::TrainerCommand task = link.ReceiveTask();
  if (task.has_list_gpus()) ballast::trainer::ReportGpus(link);
  if (task.has_kernel_test()) ballast::trainer::RunKernelTest(task.kernel_test(), link);
  const bool uses_gpu = ballast::trainer::DeviceOf(task.assignment()).is_cuda();
  if (const absl::Status ready =
          uses_gpu ? ballast::trainer::PrepareGpu(task.assignment()) : absl::OkStatus();
      !ready.ok()) {
    link.Exit(ballast::v1::RankExit::CAUSE_CRASHED, ready.message());
  }
  auto roots = ballast::preflight::Roots::Open({argv + 1, argv + argc});
  if (roots.ok()) roots = ballast::trainer::NarrowToOwner(*roots, task.assignment());
  if (roots.ok() && !ballast::preflight::Confine(*roots, uses_gpu)) {
    std::fputs("This kernel has no Landlock, so only the job's paths are checked against --root.\n",
               stderr);
  }
  if (task.has_assignment()) ballast::trainer::RunRank(task.assignment(), roots, link);
  if (task.has_query()) ballast::trainer::RunQuery(task.query(), link);
  std::fputs("ballast-trainer is started by a worker. To train a job, use `ballast run`.\n",
             stderr);
  return 2;
}
