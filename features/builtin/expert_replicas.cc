// "expert-placement-spare-slots": ranks host copies of other ranks' hot experts.
#include "absl/strings/str_format.h"
#include "features/job/feature.h"

namespace ballast::features {
namespace {

constexpr const char* kName = "expert-placement-spare-slots";

void Check(Job& job) {
  const v1::Args& args = job.args();
  const int spare = args.expert_placement_spare_slots();
  if (spare == 0) return;
  job.Requires(kName, "enable-expert-placement", "copies level what moving experts cannot");
  const int ranks = args.expert_model_parallel_size();
  const int elsewhere = args.num_experts() - args.num_experts() / ranks;
  if (elsewhere > 0 && spare > elsewhere) {
    job.Error({kName, "num-experts"},
              absl::StrFormat("--%s %d is more than the %d experts that other ranks hold. One or "
                              "two are usually enough.",
                              kName, spare, elsewhere));
  }
  job.Note({kName}, absl::StrFormat("--%s sums an expert's gradient in parts, so results differ "
                                    "by rounding from those without it.",
                                    kName));
}

Patches MakePatches(const v1::Args& args) {
  if (args.expert_placement_spare_slots() == 0) return {};
  Patches patches(1);
  patches[0].mutable_expert_replicas()->set_spare_slots(args.expert_placement_spare_slots());
  return patches;
}

}  // namespace

// Of level 0, since 0 slots are no request, and any others need expert placement and its level.
Feature ExpertReplicasFeature() {
  return {.name = kName, .level = 0, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
