// "skip-train": the job evaluates what it loads, and ends.

#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

void CheckSkipTrain(Job& job) {
  const v1::Args& args = job.args();
  if (!args.skip_train()) return;
  if (args.eval_iters() == 0) {
    job.Error({"skip-train", "eval-iters"},
              "--skip-train with --eval-iters 0 leaves nothing to do. Raise the second.");
  }
  if (args.load().empty()) {
    job.Warning({"skip-train", "load"}, "--skip-train evaluates random weights. Add --load.");
  }
}

Patches SkipTrainPatches(const v1::Args& args) {
  if (!args.skip_train()) return {};
  Patches patches(1);
  patches[0].mutable_evaluation_only();
  return patches;
}

}  // namespace

Feature SkipTrainFeature() {
  return {.name = "skip-train", .level = 0, .check = CheckSkipTrain, .patches = SkipTrainPatches};
}

}  // namespace ballast::features
