// "recompute-activation-function": the MLP activation's output is rebuilt in the backward pass.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "features/job/feature.h"
#include "features/model/stages.h"

namespace ballast::features {
namespace {

constexpr const char* kName = "recompute-activation-function";
constexpr const char* kCount = "recompute-activation-function-num-layers";

void CheckCount(Job& job) {
  const v1::Args& args = job.args();
  const int count = args.recompute_activation_function_num_layers();
  const bool divides = ChunkLayers(args, args.pipeline_model_parallel_size()).ok();
  const int stage_layers =
      divides && args.num_layers() > 0 ? std::ranges::max(RecomputePriorities(args)) + 1 : count;
  if (count > args.num_layers()) {
    job.Error({kCount, "num-layers"},
              absl::StrFormat("--%s %d is above --num-layers %d. Lower it, or remove it to choose "
                              "every layer.",
                              kCount, count, args.num_layers()));
  } else if (count > stage_layers) {
    job.Warning({kCount, "pipeline-model-parallel-size"},
                absl::StrFormat(
                    "--%s counts within a stage or its chunk, which has %d layers. Make it at most "
                    "that.",
                    kCount, stage_layers));
  }
  job.WarnIfIdle({kCount}, args.recompute_activation_function(), kName);
}

void Check(Job& job) {
  CheckCount(job);
  const v1::Args& args = job.args();
  if (!args.recompute_activation_function()) return;
  if (args.recompute_method() == "uniform") {
    job.Error({kName, "recompute-method"},
              "--recompute-activation-function cannot be combined with --recompute-method uniform, "
              "which recomputes every layer whole. Choose block, or remove one of them.");
  }
  if (args.recompute_granularity() == "selective") {
    job.Error({kName, "recompute-granularity"},
              "--recompute-activation-function cannot be combined with --recompute-granularity "
              "selective. Remove the second.");
  }
  for (const char* adaptive : {"adaptive-recompute-device-size", "adaptive-recompute-device-swap",
                               "adaptive-memory-optimization"}) {
    job.Excludes(kName, adaptive, "both choose what to recompute");
  }
  job.Excludes(kName, "compress-dense", "both take over the activation's storage");
}

Patches MakePatches(const v1::Args& args) {
  const int whole = LayersRecomputedWhole(args);
  const int count = args.has_recompute_activation_function_num_layers()
                        ? args.recompute_activation_function_num_layers()
                        : args.num_layers();
  Patches patches(1);
  v1::MlpActivationPatch& patch = *patches[0].mutable_mlp_activation();
  for (int layer = 1; const int priority : RecomputePriorities(args)) {
    if (whole <= priority && priority < whole + count) patch.add_layers(layer);
    ++layer;
  }
  return patches;
}

}  // namespace

Feature RecomputeActivationFeature() {
  return {.name = kName, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
