// "optimizer-cpu-offload" and "swap-optimizer": a GPU's optimizer state is in host memory.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "protocol/device.h"

namespace ballast::features {
namespace {

constexpr const char* kOffload = "optimizer-cpu-offload";
constexpr const char* kSwap = "swap-optimizer";

void CheckOffload(Job& job) {
  const v1::Args& args = job.args();
  const bool offloads = args.swap_optimizer() || args.optimizer_cpu_offload();
  job.WarnIfIdle({"swap-optimizer-times"}, offloads, kSwap);
  job.WarnIfIdle({"optimizer-offload-fraction"}, args.optimizer_cpu_offload(), kOffload);
  // Release 0.1.0 took any value of these two.
  if (offloads && args.swap_optimizer_times() < 1) {
    job.Warning({"swap-optimizer-times"},
                "--swap-optimizer-times must be at least 1, which is what the job takes. Set it to "
                "16, or remove it.");
    job.mutable_args().set_swap_optimizer_times(1);
  }
  const double fraction = std::clamp(args.optimizer_offload_fraction(), 0.0, 1.0);
  if (args.optimizer_cpu_offload() && fraction != args.optimizer_offload_fraction()) {
    job.Warning(
        {"optimizer-offload-fraction"},
        absl::StrFormat(
            "--optimizer-offload-fraction goes from 0 to 1, so the job takes %g. Set it to that.",
            fraction));
    job.mutable_args().set_optimizer_offload_fraction(fraction);
  }
  if (args.swap_optimizer() && args.optimizer_cpu_offload() && fraction < 1) {
    job.Warning({kSwap, "optimizer-offload-fraction"},
                "--swap-optimizer moves all the optimizer's state, whatever "
                "--optimizer-offload-fraction says. Remove one of them.");
  }
  if (!offloads || job.spec().device() == kCudaDevice) return;
  const char* const flag = args.swap_optimizer() ? kSwap : kOffload;
  job.Note({flag, "device"},
           absl::StrFormat("On the CPU, --%s moves nothing, since the optimizer's state is in host "
                           "memory already.",
                           flag));
}

Patches OffloadPatches(const v1::Args& args) {
  if (!args.swap_optimizer() && !args.optimizer_cpu_offload()) return {};
  Patches patches(1);
  patches[0].mutable_optimizer_offload()->set_fraction(
      args.swap_optimizer() ? 1 : args.optimizer_offload_fraction());
  return patches;
}

}  // namespace

Feature OffloadFeature() {
  return {.name = kOffload, .level = 0, .check = CheckOffload, .patches = OffloadPatches};
}

}  // namespace ballast::features
