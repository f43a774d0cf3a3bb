#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/trainer_task.h"
#include "cli/local/training_checks.h"
#include "common/text.h"
#include "protocol/device.h"
#include "worker/agent/gpus.h"
#include "worker/agent/machine.h"
#include "worker/agent/trainer_launch.h"

namespace ballast::cli {
namespace {

std::string CheckLine(const v1::Check& check) {
  return absl::StrFormat("%-20s %-6s %5.1f s%s%s", check.check(), check.passed() ? "ok" : "FAILED",
                         check.seconds(), check.passed() ? "" : "  ", Printable(check.message()));
}

absl::StatusOr<ExitStatus> RunSelftest(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::SelftestSettings>();
  const bool on_gpu =
      settings.has_device() ? settings.device() == kCudaDevice : agent::HasGpuDriver();
  const std::string device = on_gpu ? kCudaDevice : kCpuDevice;
  int failures = 0;
  const auto report = [&](const v1::Check& check) {
    failures += check.passed() ? 0 : 1;
    invocation.json() ? PrintJson(check) : PrintLine(CheckLine(check));
  };
  const auto report_failure = [&](const char* name, std::string_view message) {
    v1::Check check;
    check.set_check(name);
    check.set_message(message);
    report(check);
  };
  const v1::Gpus gpus = on_gpu ? agent::QueryGpus({agent::DefaultTrainerPath()}) : v1::Gpus();
  if (on_gpu && gpus.gpus().empty()) {
    report_failure("device",
                   absl::StrCat(gpus.why_none(), " To check the CPU, give --device cpu."));
    return kFailed;
  }
  PrintErrorLine(absl::StrCat("Checking ", on_gpu ? Printable(gpus.gpus(0).name()) : "the CPU",
                              " against the reference back end."));

  v1::TrainerCommand command;
  command.mutable_kernel_test()->set_device(device);
  command.mutable_kernel_test()->set_threads(agent::UsableCores());
  const absl::Status kernels =
      RunTrainerTask(command, [&](const v1::TrainerReport& from) { report(from.check()); });
  if (!kernels.ok()) report_failure("kernels", kernels.message());
  absl::Status training = CheckTraining(device, report);
  if (absl::IsCancelled(training)) return training;
  if (!training.ok()) report_failure("training", training.message());

  PrintErrorLine(
      failures == 0
          ? "All checks passed."
          : absl::StrCat(
                Plural(failures, "check"),
                " failed. If a kernel is at fault, a job can avoid it with --kernels reference."));
  return failures == 0 ? kDone : kFailed;
}

}  // namespace

Command SelftestCommand() {
  return {
      .name = "selftest",
      .summary = "Checks this machine's kernels, and a short run, against the reference back end.",
      .example = "--device cuda",
      .options = {v1::SelftestSettings::descriptor()},
      .run = RunSelftest};
}

}  // namespace ballast::cli
