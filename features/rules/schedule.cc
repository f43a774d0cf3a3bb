#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "features/rules/rules.h"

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

void CheckScheduleLengths(Job& job) {
  v1::Args& args = job.mutable_args();
  const std::string span = args.has_lr_decay_iters() ? "lr-decay-iters" : "train-iters";
  if (!job.Usable({span, "lr-decay-iters"})) return;
  if (!args.has_lr_decay_iters()) args.set_lr_decay_iters(args.train_iters());

  if (args.lr_warmup_iters() >= args.lr_decay_iters()) {
    job.Error({"lr-warmup-iters", span},
              absl::StrFormat("--lr-warmup-iters %d is not below --%s %d. Shorten the warm-up, or "
                              "set a longer --lr-decay-iters.",
                              args.lr_warmup_iters(), span, args.lr_decay_iters()));
  }
  if (args.lr_wsd_decay_iters() > args.lr_decay_iters()) {
    job.Error({"lr-wsd-decay-iters", span},
              absl::StrFormat("--lr-wsd-decay-iters %d is above --%s %d. Shorten it.",
                              args.lr_wsd_decay_iters(), span, args.lr_decay_iters()));
  }
}

}  // namespace

void CheckSchedule(Job& job) {
  CheckLearningRates(job);
  CheckScheduleLengths(job);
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
