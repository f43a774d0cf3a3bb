// "optimizer-selection": fused_ema_adamw also keeps an EMA of the master weights.
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kOptimizerSelection = "optimizer-selection";
constexpr const char* kEmaAdamw = "fused_ema_adamw";

void CheckOptimizerSelection(Job& job) {
  job.WarnIfIdle({"ema-decay"}, job.args().optimizer_selection() == kEmaAdamw, kOptimizerSelection,
                 kEmaAdamw);
}

Patches OptimizerSelectionPatches(const v1::Args& args) {
  if (args.optimizer_selection() != kEmaAdamw) return {};
  Patches patches(1);
  patches[0].mutable_update_rule()->set_ema_decay(args.ema_decay());
  return patches;
}

}  // namespace

Feature OptimizerSelectionFeature() {
  return {.name = kOptimizerSelection,
          .level = 0,
          .check = CheckOptimizerSelection,
          .patches = OptimizerSelectionPatches};
}

}  // namespace ballast::features
