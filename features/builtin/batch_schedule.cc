// A global batch size that changes as the job goes on. `ReadBatchSchedule` checks its flags.
#include "features/builtin/builtin.h"
#include "plan/batch_sizes.h"

namespace ballast::features {

namespace {

Patches BatchSchedulePatches(const v1::Args& args) {
  if (!plan::HasBatchSchedule(args)) return {};
  Patches patches(1);
  patches[0].mutable_batch_schedule();
  return patches;
}

}  // namespace

Feature BatchScheduleFeature() {
  return {.name = "global-batch-size", .level = 0, .patches = BatchSchedulePatches};
}

}  // namespace ballast::features
