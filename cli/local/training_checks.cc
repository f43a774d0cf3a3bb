#include "cli/local/training_checks.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/local/local_cluster.h"
#include "common/system/signals.h"
#include "common/system/stopwatch.h"
#include "features/resolve.h"
#include "protocol/device.h"

namespace ballast::cli {
namespace {

using Flags = std::map<std::string, std::string>;

// Each step's loss, and then its gradient norm.
using Curve = std::vector<double>;

// The loss falls so quickly on this text that a wrong update shows within a few steps.
void WriteCorpus(const std::string& path) {
  std::ofstream file(path);
  for (int number = 0; number < 1000; ++number)
    file << number << " squared is " << number * number << ".\n";
}

// On a GPU, this model takes grouped GEMM and a fused attention operator.
v1::JobSpec SmallJob(const std::string& device, Flags flags) {
  flags.merge(Flags{{"num-layers", "2"},
                    {"hidden-size", "128"},
                    {"num-attention-heads", "2"},
                    {"num-experts", "8"},
                    {"moe-ffn-hidden-size", "64"},
                    {"moe-aux-loss-coeff", "0.01"},
                    {"swiglu", ""},
                    {"disable-bias-linear", ""},
                    {"normalization", "RMSNorm"},
                    {"position-embedding-type", "rope"},
                    {"attention-dropout", "0"},
                    {"bf16", ""},
                    {"seq-length", "128"},
                    {"micro-batch-size", "2"},
                    {"global-batch-size", "4"},
                    {"train-iters", "8"},
                    {"lr", "1e-3"},
                    {"eval-iters", "0"}});
  v1::JobSpec spec;
  spec.set_device(device);
  spec.set_max_restarts(0);
  spec.mutable_extra_args()->insert(flags.begin(), flags.end());
  return spec;
}

// Runs the jobs one after another, and joins their curves. A stop signal cancels the one that runs.
absl::StatusOr<Curve> Train(const Client& client, const std::vector<v1::JobSpec>& specs) {
  Curve curve;
  for (const v1::JobSpec& spec : specs) {
    ABSL_ASSIGN_OR_RETURN(v1::Job job, client.Submit(spec, ""));
    const StopSignalWatcher watcher([&client, id = job.job_id()](int /*signal*/) {
      client.Cancel(id, /*force=*/true).IgnoreError();
    });
    v1::WatchJobRequest request;
    request.set_job_id(job.job_id());
    ABSL_RETURN_IF_ERROR(client.Watch(request, absl::Seconds(1), [&](const v1::Event& event) {
      if (event.has_step())
        curve.insert(curve.end(), {event.step().lm_loss(), event.step().grad_norm()});
      if (event.has_state()) job = event.state();
      return absl::OkStatus();
    }));
    if (job.state() == v1::JOB_STATE_CANCELLED) return absl::CancelledError("It was interrupted.");
    if (job.state() != v1::JOB_STATE_SUCCEEDED) return absl::InternalError(job.reason());
  }
  return curve;
}

// `tolerance` is relative. A gradient norm gets ten times as much, since rounding changes some
// tokens' experts.
v1::Check CompareCurves(const absl::StatusOr<Curve>& actual, const absl::StatusOr<Curve>& expected,
                        double tolerance) {
  v1::Check check;
  if (!actual.ok() || !expected.ok() || actual->size() != expected->size()) {
    const absl::Status& status = actual.ok() ? expected.status() : actual.status();
    check.set_message(status.ok() ? "The runs took different numbers of steps." : status.message());
    return check;
  }
  for (size_t i = 0; i < actual->size(); ++i) {
    const bool is_loss = i % 2 == 0;
    const double error =
        std::abs((*actual)[i] / (*expected)[i] - 1) / (is_loss ? tolerance : 10 * tolerance);
    check.set_error(std::max(check.error(), error));
    if (error <= 1) continue;
    check.set_message(
        absl::StrFormat("In step %d, the %s is %.9g in one run and %.9g in the other.", i / 2 + 1,
                        is_loss ? "loss" : "gradient norm", (*actual)[i], (*expected)[i]));
    return check;
  }
  check.set_passed(true);
  return check;
}

}  // namespace

absl::Status CheckTraining(const std::string& device,
                           const std::function<void(const v1::Check&)>& on_check) {
  const bool on_gpu = device == kCudaDevice;
  const v1::Plan plan =
      features::Resolve(SmallJob(device, {{"mock-data", ""}, {"save", "/unused"}})).plan;
  BlockStopSignals();
  LocalCluster cluster(/*job_saves=*/false);
  ABSL_RETURN_IF_ERROR(
      cluster.Start(plan, on_gpu ? 2 * plan.gpu_memory().worst_case_peak_bytes() : 0));
  Stopwatch stopwatch;
  constexpr double kBf16Tolerance = 0.005;
  const std::string folder = cluster.state_dir() / "checkpoints";
  const std::string corpus = cluster.state_dir() / "corpus.txt";
  WriteCorpus(corpus);
  const auto job = [&corpus](const std::string& where, Flags flags) {
    flags["data-path"] = corpus;
    return SmallJob(where, std::move(flags));
  };
  const absl::StatusOr<Curve> undisturbed = Train(cluster.client(), {job(device, {})});
  if (absl::IsCancelled(undisturbed.status())) return undisturbed.status();
  const std::vector<std::tuple<const char*, std::vector<v1::JobSpec>, double>> checks = {
      {"training", {job(kCpuDevice, {{"kernels", "reference"}})}, kBf16Tolerance},
      // The CPU repeats every bit.
      {"resume",
       {job(device, {{"save", folder}, {"exit-interval", "4"}}), job(device, {{"load", folder}})},
       on_gpu ? kBf16Tolerance / 2 : 1e-18},
  };
  for (const auto& [name, jobs, tolerance] : checks) {
    const absl::StatusOr<Curve> other = Train(cluster.client(), jobs);
    if (absl::IsCancelled(other.status())) return other.status();
    v1::Check check = CompareCurves(undisturbed, other, tolerance);
    check.set_check(name);
    check.set_seconds(std::exchange(stopwatch, {}).Seconds());
    on_check(check);
  }
  return absl::OkStatus();
}

}  // namespace ballast::cli
