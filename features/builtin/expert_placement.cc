// "enable-expert-placement" moves experts between ranks; "print-expert-load" logs their load.
#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kExpertPlacement = "enable-expert-placement";
constexpr const char* kFineGrained = "enable-fine-grained-expert-placement";
constexpr const char* kFineGrainedThreshold = "fine-grained-expert-placement-thre";
constexpr const char* kPlacementFreq = "expert-placement-freq";

void CheckFineGrainedPlacement(Job& job) {
  const v1::Args& args = job.args();
  const bool gated = args.enable_fine_grained_expert_placement();
  job.Requires(kFineGrained, kExpertPlacement, "it only decides which plans are applied");
  job.WarnIfIdle({kFineGrainedThreshold}, gated, kFineGrained);
  if (gated && args.fine_grained_expert_placement_thre() <= 0) {
    job.Error({kFineGrained, kFineGrainedThreshold},
              absl::StrFormat("--%s %g would let every plan through. Make it above 0, such as "
                              "0.08.",
                              kFineGrainedThreshold, args.fine_grained_expert_placement_thre()));
  }
}

void CheckExpertPlacement(Job& job) {
  CheckFineGrainedPlacement(job);
  const v1::Args& args = job.args();
  job.WarnIfIdle({kPlacementFreq}, args.enable_expert_placement(), kExpertPlacement);
  if (!args.enable_expert_placement()) return;
  job.Requires(kExpertPlacement, "num-experts", "a dense model has no experts to move");
  job.Requires(kExpertPlacement, "use-distributed-optimizer", "experts move as optimizer shards");
  job.Excludes(kExpertPlacement, "moe-extended-tp", "experts move whole");
  if (args.expert_model_parallel_size() <= 1) {
    job.Error({kExpertPlacement, "expert-model-parallel-size"},
              "--enable-expert-placement has no other rank to move an expert to. Set "
              "--expert-model-parallel-size to 2 or more, or remove the switch.");
  }
  if (args.expert_placement_freq() <= 1) {
    job.Error({kExpertPlacement, kPlacementFreq},
              absl::StrFormat("--%s %d leaves no steps in which to measure the load. Make it 2 or "
                              "more, such as 50.",
                              kPlacementFreq, args.expert_placement_freq()));
  } else if (args.expert_placement_freq() >= args.train_iters()) {
    job.Warning({kPlacementFreq, "train-iters"},
                absl::StrFormat("No expert will move: the job ends by step %d, when the first plan "
                                "is due. Lower --%s.",
                                args.expert_placement_freq(), kPlacementFreq));
  }
}

Patches ExpertPlacementPatches(const v1::Args& args) {
  Patches patches(1);
  v1::ExpertPlacementPatch& patch = *patches[0].mutable_expert_placement();
  patch.set_interval_steps(args.expert_placement_freq());
  if (args.enable_fine_grained_expert_placement()) {
    patch.set_min_variation_drop(args.fine_grained_expert_placement_thre());
  }
  return patches;
}

void CheckLoadReport(Job& job) {
  job.WarnIfIdle({"print-expert-load"}, job.args().has_num_experts(), "num-experts");
}

Patches LoadReportPatches(const v1::Args& args) {
  Patches patches(1);
  patches[0].mutable_load_report()->set_interval_steps(args.log_interval());
  return patches;
}

}  // namespace

Feature ExpertPlacementFeature() {
  return {
      .name = kExpertPlacement, .check = CheckExpertPlacement, .patches = ExpertPlacementPatches};
}

Feature LoadReportFeature() {
  return {.name = "print-expert-load", .check = CheckLoadReport, .patches = LoadReportPatches};
}

}  // namespace ballast::features
