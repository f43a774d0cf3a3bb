// "load" starts a job from a checkpoint, whose model and schedule must be the job's.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "features/builtin/builtin.h"
#include "features/model/canonical_values.h"

namespace ballast::features {
namespace {

constexpr const char* kOverrideSchedule = "override-opt-param-scheduler";
constexpr const char* kUseSavedSchedule = "use-checkpoint-opt-param-scheduler";

// The flags of what the job loads, with defaults for those that a Hugging Face folder or an earlier
// release does not name.
v1::Args SavedFlags(const v1::Facts& facts) {
  v1::Args args = facts.imports() ? facts.model() : facts.checkpoint().args();
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) flag.FillDefault(args);
  if (!args.has_kv_channels() && args.num_attention_heads() > 0) {
    args.set_kv_channels(args.hidden_size() / args.num_attention_heads());
  }
  return args;
}

// Reports each flag of this role in which the job differs from what it loads. A flag that has an
// effect on one side only is skipped, because the flag that causes that is reported.
void CompareWithCheckpoint(v1::FlagOptions::Role role, v1::Diagnostic::Severity severity,
                           std::string_view advice, Job& job) {
  const CanonicalValues saved = CanonicalValuesOf(SavedFlags(job.facts()));
  for (const auto& [flag, value] : CanonicalValuesOf(job.args())) {
    if (FindFlag(v1::Args::descriptor(), flag)->options().role() != role) continue;
    const auto before = saved.find(flag);
    if (before == saved.end() || before->second.key == value.key) continue;
    job.Report(severity, {flag, "load"},
               absl::StrFormat("--%s is %s, and the checkpoint has %s. %s", flag,
                               Printable(value.shown), Printable(before->second.shown), advice));
  }
}

// Takes the checkpoint's schedule. Its lengths keep their number of samples.
void AdoptSchedule(const v1::Args& saved, v1::Args& args) {
  const auto steps = [&](int64_t saved_steps) {
    return std::llround(static_cast<double>(saved_steps) * saved.global_batch_size() /
                        args.global_batch_size());
  };
  args.set_lr(saved.lr());
  args.set_min_lr(saved.min_lr());
  args.set_lr_decay_style(saved.lr_decay_style());
  args.set_lr_decay_iters(
      std::max<int64_t>(steps(saved.lr_warmup_iters()) + 1, steps(saved.lr_decay_iters())));
  args.set_lr_warmup_init(saved.lr_warmup_init());
  args.set_lr_warmup_iters(steps(saved.lr_warmup_iters()));
  args.clear_lr_warmup_fraction();
  if (saved.has_lr_warmup_fraction()) args.set_lr_warmup_fraction(saved.lr_warmup_fraction());
  args.set_lr_wsd_decay_style(saved.lr_wsd_decay_style());
  if (saved.has_lr_wsd_decay_iters()) {
    args.set_lr_wsd_decay_iters(std::max<int64_t>(1, steps(saved.lr_wsd_decay_iters())));
  }
}

// The rules for a job that goes on from the checkpoint's step, rather than fine-tuning from step 0.
void CheckResume(Job& job) {
  const v1::Args& args = job.args();
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  if (saved.progress().iteration() >= args.train_iters()) {
    job.Warning({"train-iters", "load"},
                absl::StrFormat("The checkpoint is of step %d, and --train-iters is %d, so no step "
                                "is left. Raise it, or add --finetune to count from 0.",
                                saved.progress().iteration(), args.train_iters()));
    return;
  }
  CompareWithCheckpoint(v1::FlagOptions::ROLE_DATA_ORDER, v1::Diagnostic::WARNING,
                        "The samples from here on may not be those of the saved run.", job);
  if (args.no_load_optim()) {
    job.Warning({"no-load-optim"},
                "--no-load-optim goes on from the checkpoint's step with fresh moments, so the job "
                "will differ from one that was never stopped. Remove it to resume exactly.");
  } else if (saved.optimizer_files().empty()) {
    job.Error(
        {"load", "no-load-optim"},
        "The checkpoint has no optimizer state, since it was saved under --no-save-optim. Add "
        "--no-load-optim or --finetune.");
  }
  if (args.use_checkpoint_opt_param_scheduler()) {
    if (args.global_batch_size() > 0) AdoptSchedule(saved.args(), job.mutable_args());
  } else if (!args.override_opt_param_scheduler() && !args.no_load_optim()) {
    CompareWithCheckpoint(v1::FlagOptions::ROLE_LR_SCHEDULE, v1::Diagnostic::ERROR,
                          "Add --override-opt_param-scheduler to change the schedule, or "
                          "--use-checkpoint-opt_param-scheduler to keep the checkpoint's.",
                          job);
  }
}

void CheckLoad(Job& job) {
  const v1::Args& args = job.args();
  job.WarnIfIdle({"finetune", "no-load-optim", "exit-on-missing-checkpoint", "use-checkpoint-args",
                  kOverrideSchedule, kUseSavedSchedule},
                 !args.load().empty(), "load");
  job.Excludes(kOverrideSchedule, kUseSavedSchedule, "each says whose schedule wins");
  const bool imports = job.facts().imports();
  if (!job.facts().has_checkpoint() && !imports) return;
  // Now that a checkpoint has been seen, a rank that finds none is looking at the wrong folder.
  job.mutable_args().set_exit_on_missing_checkpoint(true);
  const char* const use_saved = "Use the checkpoint's value, or give --load another.";
  CompareWithCheckpoint(v1::FlagOptions::ROLE_SHAPE, v1::Diagnostic::ERROR, use_saved, job);
  // A Hugging Face folder's tokenizer is only the usual one for its model, so a job may differ.
  for (const auto role :
       {v1::FlagOptions::ROLE_TOKENIZER, v1::FlagOptions::ROLE_TOKENIZER_SETTING}) {
    if (!imports) CompareWithCheckpoint(role, v1::Diagnostic::ERROR, use_saved, job);
  }
  if (imports) job.mutable_args().set_finetune(true);
  if (args.finetune()) {
    CompareWithCheckpoint(v1::FlagOptions::ROLE_FUNCTION, v1::Diagnostic::NOTE,
                          "Fine-tuning goes on with the job's.", job);
    return;
  }
  CompareWithCheckpoint(v1::FlagOptions::ROLE_FUNCTION, v1::Diagnostic::ERROR,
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
  patch.set_must_exist(args.exit_on_missing_checkpoint());
  return patches;
}

}  // namespace

Feature LoadFeature() {
  return {.name = "load", .level = 0, .check = CheckLoad, .patches = LoadPatches};
}

}  // namespace ballast::features
