// "reset-bucket-group-order": weights are prefetched in the order in which they are used.
#include "features/job/feature.h"

namespace ballast::features {
namespace {

constexpr const char* kName = "reset-bucket-group-order";

void Check(Job& job) {
  job.Requires(kName, "overlap-param-gather", "it orders the overlapped gathers");
  // With overlap-param-gather, that flag's own rules say the same.
  if (job.Given("overlap-param-gather")) return;
  job.Requires(kName, "use-distributed-optimizer", "only a sharded optimizer gathers weights");
  job.Requires(kName, "overlap-grad-reduce", "that is what cuts the buckets");
}

Patches MakePatches(const v1::Args& /*args*/) {
  Patches patches(1);
  patches[0].mutable_gather_order();
  return patches;
}

}  // namespace

Feature ResetBucketOrderFeature() {
  return {.name = kName, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
