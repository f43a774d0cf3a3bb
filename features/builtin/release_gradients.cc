// "release-gradients": each bucket is updated during the backward pass, and its gradient freed.
#include <cstdint>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kReleaseGradients = "release-gradients";

void CheckReleaseGradients(Job& job) {
  const v1::Args& args = job.args();
  if (!args.release_gradients() || args.skip_train()) return;
  if (!job.batch_schedule().is_constant()) {
    for (const char* flag : {"rampup-batch-size", "step-batch-size-schedule"})
      job.Excludes(kReleaseGradients, flag,
                   "a larger batch would need several micro-batches a step");
  } else if (const int64_t micro_batches = job.MicroBatches(); micro_batches > 1) {
    for (const char* flag :
         {"num-layers-per-virtual-pipeline-stage", "num-virtual-stages-per-pipeline-rank"})
      job.Excludes(kReleaseGradients, flag, "an interleaved pipeline needs several micro-batches");
    job.Error({kReleaseGradients, "micro-batch-size", "global-batch-size"},
              absl::StrFormat("--release-gradients needs one micro-batch a step, since it keeps no "
                              "gradient to add to, and the job has %d. Set --micro-batch-size %d, "
                              "or remove --release-gradients.",
                              micro_batches, micro_batches * args.micro_batch_size()));
  }
  if (job.spec().has_min_world_size() && job.spec().min_world_size() < job.spec().world_size()) {
    job.Excludes(kReleaseGradients, "min-world-size",
                 "fewer ranks would need several micro-batches a step");
  }
  if (args.clip_grad() > 0) {
    job.Error({kReleaseGradients, "clip-grad"},
              "--release-gradients cannot clip, since it updates a bucket before the gradient's "
              "norm is known. Set --clip-grad 0, or remove --release-gradients.");
  }
  job.Note({kReleaseGradients},
           "Under --release-gradients, a step whose loss or gradient is non-finite cannot be "
           "skipped, since it has changed weights by then. The job fails there, and saves nothing "
           "of that step.");
}

Patches ReleaseGradientsPatches(const v1::Args& args) {
  if (!args.release_gradients()) return {};
  Patches patches(1);
  patches[0].mutable_gradient_release();
  return patches;
}

}  // namespace

Feature ReleaseGradientsFeature() {
  return {.name = kReleaseGradients,
          .level = 0,
          .check = CheckReleaseGradients,
          .patches = ReleaseGradientsPatches};
}

}  // namespace ballast::features
