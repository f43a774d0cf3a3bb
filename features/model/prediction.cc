#include "features/model/prediction.h"

#include "absl/strings/str_format.h"

namespace ballast::features {

void CheckPrediction(Job& job) {
  constexpr const char* kModules = "mtp-num-layers";
  const v1::Args& args = job.args();
  job.WarnIfIdle({"mtp-loss-scaling-factor"},
                 args.mtp_num_layers() > 0 || !job.Named("mtp-loss-scaling-factor"), kModules,
                 "above 0");
  if (args.mtp_num_layers() == 0) return;
  if (args.stage() == "dpo" || !args.lora_target_modules().empty() || args.has_lora_load() ||
      job.facts().has_adapter()) {
    const char* const other = args.stage() == "dpo" ? "stage" : "lora-target-modules";
    const char* const kind = args.stage() == "dpo" ? "DPO" : "LoRA";
    if (job.Named(kModules)) {
      job.Error(
          {kModules, other},
          absl::StrFormat("%s does not train multi-token prediction. Set --%s 0.", kind, kModules));
      return;
    }
    job.Warning({other, "load"},
                absl::StrFormat("%s does not train multi-token prediction, so the loaded model's "
                                "modules for it are left out, and no export has them. --%s 0 says "
                                "so.",
                                kind, kModules));
    job.mutable_args().set_mtp_num_layers(0);
    return;
  }
  if (args.position_embedding_type() == "learned_absolute") {
    job.Error({kModules, "position-embedding-type"},
              "Multi-token prediction needs rotary positions or none, as in Megatron. Add "
              "--position-embedding-type rope.");
  }
  if (!job.Named(kModules)) {
    job.Note({"load"},
             absl::StrFormat("The loaded model has multi-token prediction, which trains with a "
                             "weight of %g. --%s 0 leaves it out.",
                             args.mtp_loss_scaling_factor(), kModules));
  }
}

}  // namespace ballast::features
