// "save" writes checkpoints, and "exit-interval" and "exit-duration-in-mins" end a job early.
#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

void CheckKeepBest(Job& job) {
  const v1::Args& args = job.args();
  const char* const flag = "keep-best-checkpoints";
  if (!args.has_eval_interval() || args.eval_iters() == 0) {
    job.Error({flag, "eval-interval"},
              "--keep-best-checkpoints goes by the validation loss, and the job never evaluates. "
              "Add --eval-interval.");
  } else if (args.has_save_interval_minutes() || args.save_interval() % args.eval_interval() != 0) {
    job.Warning({flag, "save-interval", "eval-interval"},
                "Only a checkpoint of a step that was evaluated can be among the best. Make "
                "--save-interval a multiple of --eval-interval.");
  }
  job.WarnIfIdle({flag}, args.has_keep_checkpoints(), "keep-checkpoints");
}

void CheckSave(Job& job) {
  const v1::Args& args = job.args();
  const bool saves = !args.save().empty();
  job.WarnIfIdle({"save-interval", "save-interval-minutes", "async-save", "no-save-optim",
                  "keep-checkpoints", "keep-best-checkpoints", "continue-on-save-failure"},
                 saves, "save");
  if (args.skip_train()) return;  // An evaluation has no progress to lose.
  if (!saves) {
    job.Warning(
        {"save"},
        "The job never saves: its weights end with it, and a restart repeats all its steps. "
        "Add --save FOLDER and --save-interval.");
    return;
  }
  if (args.has_keep_best_checkpoints()) CheckKeepBest(job);
  const bool periodic = args.has_save_interval_minutes() ||
                        (args.has_save_interval() && args.save_interval() < args.train_iters());
  if (!periodic && args.train_iters() > 1) {
    job.Warning({"save", "save-interval"},
                absl::StrFormat("The job saves only when it ends, so a crash loses all its steps. "
                                "Give --save-interval a value below --train-iters %d, or add "
                                "--save-interval-minutes.",
                                args.train_iters()));
  }
}

Patches SavePatches(const v1::Args& args) {
  if (args.save().empty()) return {};
  Patches patches(1);
  v1::CheckpointWriterPatch& patch = *patches[0].mutable_checkpoint_writer();
  patch.set_folder(args.save());
  patch.set_interval_steps(args.save_interval());
  patch.set_interval_seconds(60 * args.save_interval_minutes());
  patch.set_in_background(args.async_save());
  patch.set_keep(args.keep_checkpoints());
  patch.set_keep_best(args.keep_best_checkpoints());
  patch.set_drop_optimizer(args.no_save_optim());
  patch.set_continue_on_failure(args.continue_on_save_failure());
  return patches;
}

Patches ExitPatches(const v1::Args& args) {
  if (!args.has_exit_interval() && !args.has_exit_duration_in_mins()) return {};
  Patches patches(1);
  patches[0].mutable_early_exit()->set_interval_steps(args.exit_interval());
  patches[0].mutable_early_exit()->set_after_seconds(60 * args.exit_duration_in_mins());
  return patches;
}

}  // namespace

Feature SaveFeature() {
  return {.name = "save", .level = 0, .check = CheckSave, .patches = SavePatches};
}

Feature EarlyExitFeature() {
  return {.name = "exit-interval", .level = 0, .check = [](Job&) {}, .patches = ExitPatches};
}

}  // namespace ballast::features
