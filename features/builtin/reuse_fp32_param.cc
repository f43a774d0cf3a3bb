// "reuse-fp32-param": a bf16 weight is the high half of its fp32 master.
#include "features/job/feature.h"

namespace ballast::features {
namespace {

constexpr const char* kName = "reuse-fp32-param";

void Check(Job& job) {
  const v1::Args& args = job.args();
  if (!args.reuse_fp32_param()) return;
  job.Requires(kName, "bf16", "an fp32 model has no separate master to save");
  job.Excludes(kName, "enable-zero3", "ZeRO-3 keeps no whole bf16 weight");
  job.Excludes(kName, "swap-optimizer", "that moves the masters off the device");
  if (args.use_legacy_models() && args.overlap_param_gather()) {
    job.Error({kName, "use-legacy-models", "overlap-param-gather"},
              "--reuse-fp32-param cannot be combined with --overlap-param-gather under "
              "--use-legacy-models. Remove --use-legacy-models.");
  }
  if (args.optimizer_selection() == "fused_ema_adamw") {
    job.Error({kName, "optimizer-selection"},
              "--reuse-fp32-param cannot be combined with --optimizer-selection fused_ema_adamw. "
              "Choose fused_adamw, or remove --reuse-fp32-param.");
  }
}

Patches MakePatches(const v1::Args& /*args*/) {
  Patches patches(1);
  patches[0].mutable_master_weights();
  return patches;
}

}  // namespace

Feature ReuseFp32ParamFeature() { return {.name = kName, .check = Check, .patches = MakePatches}; }

}  // namespace ballast::features
