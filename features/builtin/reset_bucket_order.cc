// "reset-bucket-group-order": weights are prefetched in the order in which they are used.
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kResetBucketOrder = "reset-bucket-group-order";

void CheckResetBucketOrder(Job& job) {
  job.Requires(kResetBucketOrder, "overlap-param-gather", "it orders the overlapped all-gathers");
  // If overlap-param-gather is given, its own rules report the two requirements below.
  if (job.Given("overlap-param-gather")) return;
  job.Requires(kResetBucketOrder, "use-distributed-optimizer",
               "only a sharded optimizer gathers weights");
  job.Requires(kResetBucketOrder, "overlap-grad-reduce", "that is what cuts the buckets");
}

Patches ResetBucketOrderPatches(const v1::Args& /*args*/) {
  Patches patches(1);
  patches[0].mutable_gather_order();
  return patches;
}

}  // namespace

Feature ResetBucketOrderFeature() {
  return {.name = kResetBucketOrder,
          .check = CheckResetBucketOrder,
          .patches = ResetBucketOrderPatches};
}

}  // namespace ballast::features
