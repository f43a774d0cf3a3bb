// "lora-target-modules": the model is frozen, and low-rank adapters train.

#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "features/builtin/builtin.h"
#include "features/model/canonical_values.h"
#include "features/model/lora_targets.h"
#include "plan/model_flags.h"

namespace ballast::features {

namespace {

constexpr const char* kTargets = "lora-target-modules";

// Loaded adapters supply the flags that the job lacks, and it must agree with them in the rest.
void AdoptLoadedAdapters(Job& job) {
  v1::Args& args = job.mutable_args();
  v1::Args loaded = args;
  for (const Flag& flag : plan::FlagsWithRole({v1::FlagOptions::ROLE_ADAPTER})) {
    flag.Copy(job.facts().adapter(), loaded);
    if (!job.Given(flag.name())) flag.Copy(loaded, args);
  }
  if (!job.Given(kTargets)) {
    job.Note({kTargets, "load"},
             "The job loads LoRA adapters, and goes on training them. To train all weights, merge "
             "them with `ballast export` first.");
  }
  if (job.facts().is_rerun()) return;
  ForEachDifference(
      args, loaded, {v1::FlagOptions::ROLE_ADAPTER},
      [&job](const std::string& flag, const std::string& own, const std::string& theirs) {
        job.Error({flag, "load"},
                  absl::StrFormat("--%s is %s, and the loaded adapters have %s. Remove it, or "
                                  "merge them with `ballast export` and load that.",
                                  flag, own, theirs));
      });
}

void CheckTargets(Job& job) {
  const LoraTargets targets = LoraTargetsOf(job.args());
  for (const std::string& name : targets.unknown) {
    const std::optional<std::string> nearest = Nearest(name, LoraTargetNames());
    job.Error(
        {kTargets},
        absl::StrFormat("--%s has %s, which names no linear layer. %s", kTargets, Quoted(name),
                        nearest ? absl::StrCat("Did you mean ", *nearest, "?")
                                : "Use all-linear, or names such as linear_qkv or q_proj."));
  }
  if (!job.Usable({"num-layers"}) || (!targets.unknown.empty() && targets.absent.empty())) return;
  if (!targets.absent.empty() || targets.kinds.empty()) {
    job.Report(targets.kinds.empty() ? v1::Diagnostic::ERROR : v1::Diagnostic::WARNING, {kTargets},
               absl::StrFormat("--%s has %s, and this model has no such layer of its own. Remove "
                               "that, or use all-linear.",
                               kTargets, Quoted(absl::StrJoin(targets.absent, " "))));
  }
}

void CheckLora(Job& job) {
  const v1::Args& args = job.args();
  if (job.facts().has_adapter()) {
    AdoptLoadedAdapters(job);
  } else if (job.resumes() && !args.lora_target_modules().empty() && !job.facts().is_rerun()) {
    job.Error({kTargets, "finetune"},
              "The checkpoint has no adapters to go on from. Add --finetune, to train new ones on "
              "its weights.");
  }
  job.RequireSavedValue("lora-load", "the adapters that it has trained");
  job.Requires("lora-load", "load", "that names the adapters' base");
  const bool is_unknown = args.has_lora_load() || (args.has_load() && !job.facts().load_is_known());
  job.WarnIfIdle({"lora-r", "lora-alpha"}, !args.lora_target_modules().empty() || is_unknown,
                 kTargets);
  if (args.lora_target_modules().empty()) return;
  CheckTargets(job);
  if (job.facts().load_is_known() && !job.facts().has_checkpoint() && !job.facts().imports()) {
    job.Warning({kTargets, "load"},
                "The adapters go on random weights, which no checkpoint keeps, so they cannot be "
                "exported. Give --load a model.");
  }
  if (args.moe_router_enable_expert_bias()) {
    job.Note({kTargets, "moe-router-enable-expert-bias"},
             "Under LoRA the routers' expert biases are frozen too.");
  }
}

Patches LoraPatches(const v1::Args& args) {
  if (args.lora_target_modules().empty()) return {};
  const LoraTargets targets = LoraTargetsOf(args);
  Patches patches(1);
  patches[0].mutable_lora()->mutable_targets()->Assign(targets.kinds.begin(), targets.kinds.end());
  patches[0].mutable_lora()->set_expert_fc1_rank(targets.expert_fc1_rank);
  return patches;
}

}  // namespace

Feature LoraFeature() {
  return {.name = kTargets, .level = 0, .check = CheckLora, .patches = LoraPatches};
}

}  // namespace ballast::features
