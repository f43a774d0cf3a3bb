// "optimizer-selection": fused_ema_adamw also keeps a moving average of the masters.
#include "features/job/feature.h"

namespace ballast::features {
namespace {

constexpr const char* kName = "optimizer-selection";
constexpr const char* kAveraging = "fused_ema_adamw";

void Check(Job& job) {
  job.WarnIfIdle({"ema-decay"}, job.args().optimizer_selection() == kAveraging, kName, kAveraging);
}

Patches MakePatches(const v1::Args& args) {
  if (args.optimizer_selection() != kAveraging) return {};
  Patches patches(1);
  patches[0].mutable_update_rule()->set_ema_decay(args.ema_decay());
  return patches;
}

}  // namespace

Feature OptimizerSelectionFeature() {
  return {.name = kName, .level = 0, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
