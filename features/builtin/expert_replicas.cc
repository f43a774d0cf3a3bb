// "expert-placement-spare-slots": ranks host replicas of other ranks' hot experts.
#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kExpertReplicas = "expert-placement-spare-slots";

void CheckExpertReplicas(Job& job) {
  const v1::Args& args = job.args();
  const int spare = args.expert_placement_spare_slots();
  if (spare == 0) return;
  job.Requires(kExpertReplicas, "enable-expert-placement",
               "expert replicas balance the load that moving experts cannot");
  const int ranks = args.expert_model_parallel_size();
  const int remote_experts = args.num_experts() - args.num_experts() / ranks;
  if (remote_experts > 0 && spare > remote_experts) {
    job.Error({kExpertReplicas, "num-experts"},
              absl::StrFormat("--%s %d is more than the %d experts that other ranks hold. One or "
                              "two are usually enough.",
                              kExpertReplicas, spare, remote_experts));
  }
  job.Note({kExpertReplicas},
           absl::StrFormat("--%s sums an expert's gradient in parts, so results differ "
                           "by rounding from those without it.",
                           kExpertReplicas));
}

Patches ExpertReplicasPatches(const v1::Args& args) {
  if (args.expert_placement_spare_slots() == 0) return {};
  Patches patches(1);
  patches[0].mutable_expert_replicas()->set_spare_slots(args.expert_placement_spare_slots());
  return patches;
}

}  // namespace

// Its level is 0 because 0 slots ask for nothing, and more slots need expert placement, whose level
// then applies.
Feature ExpertReplicasFeature() {
  return {.name = kExpertReplicas,
          .level = 0,
          .check = CheckExpertReplicas,
          .patches = ExpertReplicasPatches};
}

}  // namespace ballast::features
