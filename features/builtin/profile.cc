// "profile": ranks write a profiler trace of some steps. Training does not depend on it, so its
// mistakes are only warnings.
#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "features/builtin/builtin.h"
#include "plan/defaults.h"

namespace ballast::features {
namespace {

// As a last step it means the job's last, and as a rank it means every rank.
constexpr int kProfileAll = -1;

int64_t LastProfiledStep(const v1::Args& args) {
  return args.profile_step_end() == kProfileAll
             ? args.train_iters()
             : std::min(args.profile_step_end(), args.train_iters());
}

// Returns whether there is a step to record.
bool CheckProfiledSteps(Job& job) {
  const v1::Args& args = job.args();
  const int64_t start = args.profile_step_start();
  if (args.skip_train()) {
    job.Warning({"profile", "skip-train"},
                "--profile records nothing, since --skip-train takes no step. Remove one of them.");
    return false;
  }
  if (start >= args.train_iters()) {
    job.Warning({"profile-step-start", "train-iters"},
                absl::StrFormat("--profile records nothing: it begins after step %d, and "
                                "--train-iters is %d. Lower --profile-step-start.",
                                start, args.train_iters()));
    return false;
  }
  if (start >= LastProfiledStep(args)) {
    job.Warning({"profile-step-end", "profile-step-start"},
                absl::StrFormat("--profile records nothing: it begins after step %d, and ends with "
                                "step %d. Raise --profile-step-end, or make it -1.",
                                start, args.profile_step_end()));
    return false;
  }
  if (const int64_t saved = job.facts().checkpoint().progress().iteration();
      !args.finetune() && saved >= LastProfiledStep(args)) {
    job.Warning(
        {"profile-step-end", "load"},
        absl::StrFormat("--profile records nothing: it ends with step %d, and the checkpoint "
                        "is of step %d. Raise --profile-step-start and --profile-step-end.",
                        LastProfiledStep(args), saved));
    return false;
  }
  return true;
}

// Rewrites `profile-ranks` as one number for each rank, or as an empty list for all ranks. Returns
// whether any rank records.
bool CheckProfiledRanks(Job& job) {
  const int world = job.spec().world_size();
  std::set<int> ranks;
  std::vector<std::string> strays;
  const std::string list = absl::StrJoin(job.args().profile_ranks(), " ");
  for (const std::string_view word :
       absl::StrSplit(list, absl::ByAnyChar(" \t,[]"), absl::SkipEmpty())) {
    if (int rank = 0; absl::SimpleAtoi(word, &rank) && rank >= kProfileAll && rank < world) {
      ranks.insert(rank);
    } else {
      strays.emplace_back(word);
    }
  }
  const bool any = !ranks.empty() || strays.empty();
  if (!strays.empty()) {
    job.Warning(
        {"profile-ranks", "world-size"},
        absl::StrFormat("--profile-ranks names %s, and the job has %s, so %s. Give numbers "
                        "from 0 to %d, or -1 for all.",
                        Quoted(absl::StrJoin(strays, " ")), Plural(world, "rank"),
                        any ? "only the rest is recorded" : "nothing is recorded", world - 1));
  }
  if (ranks.contains(kProfileAll)) ranks.clear();
  job.mutable_args().clear_profile_ranks();
  for (const int rank : ranks) job.mutable_args().add_profile_ranks(absl::StrCat(rank));
  return any;
}

void CheckProfile(Job& job) {
  v1::Args& args = job.mutable_args();
  job.WarnIfIdle({"profile-step-start", "profile-step-end", "profile-ranks", "profile-save-path"},
                 args.profile(), "profile");
  if (!args.profile()) return;
  const bool has_steps = CheckProfiledSteps(job);
  const bool has_ranks = CheckProfiledRanks(job);
  args.set_profile(has_steps && has_ranks);
  if (args.profile_save_path().empty()) {
    args.set_profile_save_path(args.tensorboard_dir().empty() ? plan::kDefaultProfileFolder
                                                              : args.tensorboard_dir());
  }
}

Patches ProfilePatches(const v1::Args& args) {
  if (!args.profile()) return {};
  Patches patches(1);
  v1::TimelinePatch& patch = *patches[0].mutable_timeline();
  patch.set_folder(args.profile_save_path());
  patch.set_first_step(args.profile_step_start() + 1);
  patch.set_last_step(LastProfiledStep(args));
  for (const std::string& rank : args.profile_ranks()) patch.add_ranks(std::stoi(rank));
  return patches;
}

}  // namespace

Feature ProfileFeature() {
  return {.name = "profile", .level = 0, .check = CheckProfile, .patches = ProfilePatches};
}

}  // namespace ballast::features
