// "reuse-fp32-param": a bf16 weight is the high half of its fp32 master weight.
#include <utility>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kReuseFp32Param = "reuse-fp32-param";

void CheckReuseFp32Param(Job& job) {
  const v1::Args& args = job.args();
  if (!args.reuse_fp32_param()) return;
  job.Requires(kReuseFp32Param, "bf16", "an fp32 model has no separate master weights to save");
  for (const auto& [flag, other_spelling] : {std::pair{"enable-zero3", "use-megatron-fsdp"},
                                             {"swap-optimizer", "optimizer-cpu-offload"}}) {
    if (!job.Given(flag)) continue;
    job.Error({kReuseFp32Param, flag},
              absl::StrFormat("--reuse-fp32-param cannot be combined with --%s, by MindSpeed's "
                              "rule. Replace that by --%s, which does the same and allows both.",
                              flag, other_spelling));
  }
  if (args.use_legacy_models() && args.overlap_param_gather()) {
    job.Error({kReuseFp32Param, "use-legacy-models", "overlap-param-gather"},
              "--reuse-fp32-param cannot be combined with --overlap-param-gather under "
              "--use-legacy-models. Remove --use-legacy-models.");
  }
  if (args.optimizer_selection() == "fused_ema_adamw") {
    job.Error({kReuseFp32Param, "optimizer-selection"},
              "--reuse-fp32-param cannot be combined with --optimizer-selection fused_ema_adamw. "
              "Choose fused_adamw, or remove --reuse-fp32-param.");
  }
}

Patches ReuseFp32ParamPatches(const v1::Args& /*args*/) {
  Patches patches(1);
  patches[0].mutable_master_weights();
  return patches;
}

}  // namespace

Feature ReuseFp32ParamFeature() {
  return {.name = kReuseFp32Param, .check = CheckReuseFp32Param, .patches = ReuseFp32ParamPatches};
}

}  // namespace ballast::features
