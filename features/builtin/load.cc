// "load" starts a job from a checkpoint, whose model and schedule must be the job's.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "features/builtin/builtin.h"
#include "features/model/canonical_values.h"
#include "features/model/saved_flags.h"
#include "plan/batch_sizes.h"
#include "plan/data.h"
#include "plan/megatron_manifest.h"
#include "plan/model_flags.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

constexpr const char* kOverrideSchedule = "override-opt-param-scheduler";
constexpr const char* kUseSavedSchedule = "use-checkpoint-opt-param-scheduler";

// Reports each flag of these roles in which the job differs from what it loads, and returns whether
// there was any.
bool CompareWithCheckpoint(std::initializer_list<v1::FlagOptions::Role> roles,
                           v1::Diagnostic::Severity severity, std::string_view advice, Job& job) {
  bool differs = false;
  ForEachDifference(job.args(), SavedFlags(job.facts()), roles,
                    [&](const std::string& flag, const std::string& own, const std::string& saved) {
                      // A new run may do without the modules of multi-token prediction.
                      if (flag == "mtp-num-layers" && own == "0" && !job.resumes()) return;
                      const bool upcycles = job.args().moe_use_upcycling() && job.args().finetune();
                      if (upcycles && (flag == "num-experts" || flag == "moe-layer-freq")) return;
                      job.Report(severity, {flag, "load"},
                                 absl::StrFormat("--%s is %s, and the checkpoint has %s. %s", flag,
                                                 own, saved, advice));
                      differs = true;
                    });
  return differs;
}

// Takes the checkpoint's schedule. Its lengths keep their number of samples.
void AdoptSchedule(const v1::Args& saved, v1::Args& args) {
  for (const Flag& flag : plan::FlagsWithRole({v1::FlagOptions::ROLE_LR_SCHEDULE}))
    flag.Copy(saved, args);
  if (plan::ScheduleBatchSize(saved) != args.global_batch_size())
    args.set_lr_schedule_batch_size(plan::ScheduleBatchSize(saved));
}

// The job did not ask to resume, so it does so only if it is the one that ran before.
bool CheckRerun(Job& job) {
  using Role = v1::FlagOptions;
  const std::string folder = Quoted(job.args().save());
  if (!CompareWithCheckpoint(
          {Role::ROLE_SHAPE, Role::ROLE_FUNCTION, Role::ROLE_TOKENIZER,
           Role::ROLE_TOKENIZER_SETTING, Role::ROLE_MODEL_RECIPE, Role::ROLE_RECIPE,
           Role::ROLE_LR_SCHEDULE, Role::ROLE_DATA_ORDER, Role::ROLE_ADAPTER},
          v1::Diagnostic::ERROR, "That makes it another job.", job)) {
    job.Note({"load", "save"},
             absl::StrFormat("This job has run before, so it goes on from step %d in %s.",
                             job.facts().checkpoint().progress().iteration(), folder));
    return true;
  }
  job.Error(
      {"save", "load"},
      absl::StrFormat("--save %s holds another run's checkpoints, up to step %d. To go on with "
                      "that run under these flags, give that folder to --load, without --finetune "
                      "or --pretrained-checkpoint. Otherwise give --save a new one.",
                      folder, job.facts().checkpoint().progress().iteration()));
  return false;
}

void CheckResumedSchedule(Job& job) {
  const v1::Args& args = job.args();
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  if (args.override_opt_param_scheduler() || args.no_load_optim() || plan::IsMegatrons(saved)) {
    CompareWithCheckpoint({v1::FlagOptions::ROLE_LR_SCHEDULE}, v1::Diagnostic::WARNING,
                          "Training goes on with the job's schedule.", job);
    return;
  }
  // The same lengths in steps are other numbers of samples without the batch-size schedule.
  std::string first = "Add";
  if (plan::HasBatchSchedule(saved.args()) && !plan::HasBatchSchedule(args)) {
    const bool ramps = !saved.args().rampup_batch_size().empty();
    first = absl::StrFormat("Give the saved run's --%s again. Otherwise add",
                            ramps ? "rampup-batch-size" : "step-batch-size-schedule");
  }
  CompareWithCheckpoint({v1::FlagOptions::ROLE_LR_SCHEDULE}, v1::Diagnostic::ERROR,
                        first +
                            " --override-opt_param-scheduler to change the schedule, or "
                            "--use-checkpoint-opt_param-scheduler to keep the checkpoint's.",
                        job);
}

// The rules for a job that goes on from the checkpoint's step, rather than fine-tuning from step 0.
void CheckResume(Job& job) {
  const v1::Args& args = job.args();
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  if (args.has_train_iters() && saved.progress().iteration() >= args.train_iters()) {
    job.Warning({"train-iters", "load"},
                absl::StrFormat("The checkpoint is of step %d, and --train-iters is %d, so no step "
                                "is left. Raise it, or add --finetune to count from 0.",
                                saved.progress().iteration(), args.train_iters()));
    return;
  }
  CompareWithCheckpoint({v1::FlagOptions::ROLE_DATA_ORDER}, v1::Diagnostic::WARNING,
                        "The samples from here on may not be those of the saved run.", job);
  CompareWithCheckpoint({v1::FlagOptions::ROLE_MODEL_RECIPE, v1::FlagOptions::ROLE_RECIPE},
                        v1::Diagnostic::WARNING, "Training goes on with the job's value.", job);
  for (const std::string& change : plan::DataChanges(job.facts().data(), saved)) {
    job.Warning({args.data_path().empty() ? "train-data-path" : "data-path", "load"}, change);
  }
  // Whatever is left of Megatron's optimizer has been named with the other facts.
  const bool is_megatrons = plan::IsMegatrons(saved);
  if (is_megatrons) {
    job.Note({"load"},
             absl::StrFormat("The job goes on after Megatron's step %d and %s, %s optimizer state. "
                             "Megatron's order of the samples and its random numbers are left, so "
                             "some samples of this epoch may come again and others not at all.",
                             saved.progress().iteration(),
                             Plural(saved.progress().consumed_samples(), "sample"),
                             saved.optimizer_files().empty() ? "without its" : "with its"));
  }
  if (args.no_load_optim()) {
    job.Warning(
        {"no-load-optim"},
        absl::StrCat(
            "--no-load-optim goes on from the checkpoint's step with fresh moments",
            plan::FollowsMegatron(args) ? " and begins the learning-rate schedule again" : "",
            ", so the job will differ from one that was never stopped. Remove it to resume "
            "exactly."));
  } else if (saved.optimizer_files().empty() && !is_megatrons) {
    job.Error(
        {"load", "no-load-optim"},
        "The checkpoint has no optimizer state, since it was saved under --no-save-optim. Add "
        "--no-load-optim or --finetune.");
  }
  CheckResumedSchedule(job);
}

void NoteLoadedPrecision(Job& job) {
  const bool was_bf16 = job.facts().model_is_bf16() || job.facts().checkpoint().args().bf16();
  if (!was_bf16 || job.Named("bf16")) return;
  job.Note({"bf16", "load"},
           "The loaded model is in bf16, and the job trains and exports it in fp32. Add --bf16 to "
           "train in bf16, or export with --dtype bf16.");
}

void CheckLoad(Job& job) {
  const v1::Args& args = job.args();
  job.WarnIfIdle({"finetune", "no-load-optim", "exit-on-missing-checkpoint", "use-checkpoint-args",
                  "ckpt-step", kOverrideSchedule, kUseSavedSchedule},
                 !args.load().empty(), "load");
  job.Excludes(kOverrideSchedule, kUseSavedSchedule, "each says whose schedule wins");
  const bool imports = job.facts().imports();
  if (!job.facts().has_checkpoint() && !imports) return;
  // Now that a checkpoint has been seen, a rank that finds none is looking at the wrong folder.
  job.mutable_args().set_exit_on_missing_checkpoint(true);
  if (job.resumes() && args.use_checkpoint_opt_param_scheduler())
    AdoptSchedule(SavedFlags(job.facts()), job.mutable_args());
  if (job.facts().is_rerun() && !CheckRerun(job)) return;
  const char* const use_saved = "Use the checkpoint's value, or give --load another.";
  CompareWithCheckpoint({v1::FlagOptions::ROLE_SHAPE}, v1::Diagnostic::ERROR, use_saved, job);
  // A Hugging Face folder's tokenizer is only the usual one for its model, so a job may differ.
  // Megatron's checkpoints do not hold theirs.
  if (imports) {
    job.mutable_args().set_finetune(true);
  } else if (!plan::IsMegatrons(job.facts().checkpoint())) {
    CompareWithCheckpoint(
        {v1::FlagOptions::ROLE_TOKENIZER, v1::FlagOptions::ROLE_TOKENIZER_SETTING},
        v1::Diagnostic::ERROR, use_saved, job);
  }
  if (args.finetune()) {
    CompareWithCheckpoint({v1::FlagOptions::ROLE_FUNCTION}, v1::Diagnostic::NOTE,
                          "Fine-tuning goes on with the job's.", job);
    NoteLoadedPrecision(job);
    return;
  }
  CompareWithCheckpoint({v1::FlagOptions::ROLE_FUNCTION}, v1::Diagnostic::ERROR,
                        "Use the checkpoint's value, or add --finetune.", job);
  if (!args.skip_train()) CheckResume(job);
}

Patches LoadPatches(const v1::Args& args) {
  if (args.load().empty()) return {};
  Patches patches(1);
  v1::CheckpointLoaderPatch& patch = *patches[0].mutable_checkpoint_loader();
  patch.set_folder(args.load());
  patch.set_weights_only(args.finetune());
  patch.set_fresh_optimizer(args.finetune() || args.no_load_optim() || args.skip_train());
  patch.set_fresh_schedule(args.no_load_optim() && plan::FollowsMegatron(args));
  patch.set_must_exist(args.exit_on_missing_checkpoint());
  return patches;
}

}  // namespace

Feature LoadFeature() {
  return {.name = "load", .level = 0, .check = CheckLoad, .patches = LoadPatches};
}

}  // namespace ballast::features
