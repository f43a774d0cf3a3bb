// "stage": supervised fine-tuning on conversations, and DPO on pairs of them.

#include <string>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/canonical_values.h"
#include "features/model/saved_flags.h"
#include "features/model/windows.h"

namespace ballast::features {

namespace {

void CheckReference(Job& job) {
  if (!job.facts().has_reference()) return;
  v1::Facts of_reference;
  of_reference.set_imports(true);
  *of_reference.mutable_model() = job.facts().reference();
  const auto as_it_computes = [](v1::Args args) {
    args.clear_mtp_num_layers();
    // Such a window hides nothing, and so an export leaves it out.
    if (!args.has_window_rotary_base() && WindowsOf(args).keys >= args.max_position_embeddings())
      args.clear_window_size();
    return args;
  };
  ForEachDifference(
      as_it_computes(job.args()), as_it_computes(SavedFlags(of_reference)),
      {v1::FlagOptions::ROLE_SHAPE, v1::FlagOptions::ROLE_FUNCTION},
      [&job](const std::string& flag, const std::string& own, const std::string& theirs) {
        job.Error({"ref-model", flag},
                  absl::StrFormat("--%s is %s, and --ref-model has %s. Give that a model of the "
                                  "job's own architecture.",
                                  flag, own, theirs));
      });
}

void CheckDpo(Job& job) {
  const v1::Args& args = job.args();
  const bool is_dpo = args.stage() == "dpo";
  job.WarnIfIdle({"dpo-beta", "dpo-loss-type", "dpo-label-smoothing", "pref-ftx", "ref-model"},
                 is_dpo, "stage", "dpo");
  if (!is_dpo) return;
  job.WarnIfIdle({"dpo-label-smoothing"},
                 args.dpo_loss_type() == "sigmoid" || args.dpo_label_smoothing() == 0,
                 "dpo-loss-type", "sigmoid");
  job.RequireSavedValue("ref-model", "its reference model");
  CheckReference(job);
}

// A frozen model that was never loaded is drawn again on a resume.
void CheckDrawnModels(Job& job) {
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  const bool has_adapters = !saved.args().lora_target_modules().empty();
  if (has_adapters ? !saved.base().empty()
                   : saved.args().stage() != "dpo" || !saved.reference().empty())
    return;
  for (const char* flag : {"seed", "init-method-std", "bf16"})
    job.RequireSavedValue(flag, "the random weights of its frozen model");
}

void CheckStage(Job& job) {
  const v1::Args& args = job.args();
  job.RequireSavedValue("stage", "its kind of training");
  job.WarnIfIdle(
      {"chat-template", "prompt-type", "enable-thinking", "chat-template-date", "map-keys", "pack"},
      args.has_stage(), "stage");
  CheckDpo(job);
  CheckDrawnModels(job);
  if (!args.has_stage()) return;
  job.Excludes("stage", "mock-data", "random tokens have no answers");
  job.Excludes("chat-template", "prompt-type", "both choose the template");
  for (const char* flag : {"eod-mask-loss", "fix-sub-seq-length", "reset-position-ids"}) {
    if (!job.Given(flag)) continue;
    job.Note({flag, "stage"},
             absl::StrFormat("--%s has no effect: each conversation has its own attention and "
                             "positions, and its loss is on its answers.",
                             flag));
  }
}

Patches StagePatches(const v1::Args& args) {
  if (!args.has_stage()) return {};
  Patches patches(1);
  patches[0].mutable_conversations()->set_pairs(args.stage() == "dpo");
  return patches;
}

}  // namespace

Feature StageFeature() {
  return {.name = "stage", .level = 0, .check = CheckStage, .patches = StagePatches};
}

}  // namespace ballast::features
