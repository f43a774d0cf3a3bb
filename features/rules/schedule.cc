#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "features/rules/rules.h"
#include "plan/data.h"
#include "plan/skipped_steps.h"

namespace ballast::features {
namespace {

void CheckLearningRates(Job& job) {
  const v1::Args& args = job.args();
  for (const auto& [flag, rate] :
       {std::pair{"min-lr", args.min_lr()}, std::pair{"lr-warmup-init", args.lr_warmup_init()}}) {
    if (rate <= args.lr()) continue;
    job.Error({flag, "lr"},
              absl::StrFormat("--%s %g is above --lr %g. Lower the first or raise the second.",
                              flag, rate, args.lr()));
  }
}

void CountStepsOfEpochs(Job& job) {
  v1::Args& args = job.mutable_args();
  job.Excludes("num-epochs", "train-iters", "both say how long to train");
  job.Excludes("num-epochs", "mock-data", "random tokens never end");
  if (args.has_train_iters()) return;
  if (job.facts().epoch_samples() == 0 || !args.has_global_batch_size())
    return job.MarkUnusable("train-iters");
  // A resumed job may have another batch size than its checkpoint.
  args.set_train_iters(job.start().iteration() +
                       job.batch_schedule().StepsToReach(
                           job.start().consumed_samples(),
                           SamplesInEpochs(args.num_epochs(), job.facts().epoch_samples())));
  if (args.train_iters() > INT32_MAX)
    job.Error({"num-epochs"}, "--num-epochs comes to more than 2^31 steps. Lower it.");
}

int64_t SamplesAtTheEnd(const Job& job) {
  const int64_t steps = std::min<int64_t>(job.args().train_iters(), INT32_MAX);
  return job.batch_schedule().Advance(job.start().consumed_samples(),
                                      steps - job.start().iteration());
}

void CheckLength(Job& job) {
  const v1::Args& args = job.args();
  if (args.has_num_epochs() && !args.skip_train()) return CountStepsOfEpochs(job);
  if (!args.has_train_iters()) {
    job.Error(
        {"train-iters", "num-epochs"},
        "--train-iters is required. Add --train-iters INT: Optimizer steps. Or add --num-epochs.");
    return job.MarkUnusable("train-iters");
  }
  const auto samples = static_cast<double>(SamplesAtTheEnd(job));
  const auto epoch = static_cast<double>(job.facts().epoch_samples());
  if (epoch > 0 && samples > epoch && !args.skip_train()) {
    job.Note({"train-iters"},
             absl::StrFormat("The data repeats: %s go through its %s %.3g times.",
                             Plural(args.train_iters(), "step"),
                             Plural(job.facts().epoch_samples(), "sample"), samples / epoch));
  }
}

void CheckScheduleLengths(Job& job) {
  v1::Args& args = job.mutable_args();
  const std::string span = args.has_lr_decay_iters() ? "lr-decay-iters" : "train-iters";
  if (!job.Usable({span, "lr-decay-iters"})) return;
  const bool counts_units = !job.batch_schedule().is_constant();
  if (!args.has_lr_decay_iters()) {
    args.set_lr_decay_iters(counts_units ? SamplesAtTheEnd(job) / args.lr_schedule_batch_size()
                                         : args.train_iters());
  }
  const std::string unit = counts_units ? absl::StrFormat(" Both count units of %d samples.",
                                                          args.lr_schedule_batch_size())
                                        : "";

  if (args.lr_warmup_iters() >= args.lr_decay_iters()) {
    job.Error({"lr-warmup-iters", span},
              absl::StrFormat("--lr-warmup-iters %d is not below --%s %d. Shorten the warm-up, or "
                              "set a longer --lr-decay-iters.%s",
                              args.lr_warmup_iters(), span, args.lr_decay_iters(), unit));
  }
  if (args.lr_wsd_decay_iters() > args.lr_decay_iters()) {
    job.Error({"lr-wsd-decay-iters", span},
              absl::StrFormat("--lr-wsd-decay-iters %d is above --%s %d. Shorten it.%s",
                              args.lr_wsd_decay_iters(), span, args.lr_decay_iters(), unit));
  }
}

// Rewrites the flag in one form, so that two ways to list the same steps compare equal.
void CheckSkippedSteps(Job& job) {
  const char* const flag = "iterations-to-skip";
  v1::Args& args = job.mutable_args();
  const absl::StatusOr<std::vector<layout::Range>> steps = plan::SkippedSteps(args);
  if (!steps.ok()) return job.Error({flag}, steps.status().message());
  if (steps->empty()) return;
  args.clear_iterations_to_skip();
  for (const auto [first, end] : *steps)
    args.add_iterations_to_skip(end == first + 1 ? absl::StrCat(first)
                                                 : absl::StrCat(first, "-", end - 1));
  if (const int64_t last = steps->back().end - 1; last > args.train_iters()) {
    job.Warning({flag, "train-iters"},
                absl::StrFormat("--%s names step %d, and the job ends at %d. Check the number.",
                                flag, last, args.train_iters()));
  }
  if (!job.resumes()) return;
  // A step that the checkpoint has trained on cannot be taken back.
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  const auto skipped = plan::SkippedSteps(saved.args()).value_or(std::vector<layout::Range>());
  for (const layout::Range range : *steps) {
    const layout::Range past = layout::Intersect(range, {1, saved.progress().iteration() + 1});
    const auto covers = [past](layout::Range old) { return layout::Intersect(old, past) == past; };
    if (past.empty() || std::ranges::any_of(skipped, covers)) continue;
    return job.Warning(
        {flag, "load"},
        absl::StrFormat("--%s names step %d, and the checkpoint is of step %d, so it "
                        "is too late for that one. Roll back with --ckpt-step.",
                        flag, past.begin, saved.progress().iteration()));
  }
}

}  // namespace

void CheckSchedule(Job& job) {
  CheckLearningRates(job);
  CheckLength(job);
  CheckScheduleLengths(job);
  CheckSkippedSteps(job);
  const v1::Args& args = job.args();
  if (args.lr_warmup_iters() > 0) {
    job.Excludes("lr-warmup-fraction", "lr-warmup-iters", "both set the warm-up");
  }
  const bool wsd = args.lr_decay_style() == "WSD";
  if (wsd && !args.has_lr_wsd_decay_iters()) {
    job.Error({"lr-decay-style", "lr-wsd-decay-iters"},
              "--lr-decay-style WSD needs the length of its final decay. Add "
              "--lr-wsd-decay-iters.");
  }
  job.WarnIfIdle({"lr-wsd-decay-iters", "lr-wsd-decay-style"}, wsd, "lr-decay-style", "WSD");
}

}  // namespace ballast::features
