// "recompute-activation-function": the MLP activation's output is recomputed in the backward pass.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/stages.h"

namespace ballast::features {
namespace {

constexpr const char* kRecomputeActivation = "recompute-activation-function";
constexpr const char* kActivationLayers = "recompute-activation-function-num-layers";

void CheckActivationLayers(Job& job) {
  const v1::Args& args = job.args();
  const int count = args.recompute_activation_function_num_layers();
  const bool divides = ChunkLayers(args, args.pipeline_model_parallel_size()).ok();
  const int stage_layers =
      divides && args.num_layers() > 0 ? std::ranges::max(RecomputePriorities(args)) + 1 : count;
  if (count > args.num_layers()) {
    job.Error({kActivationLayers, "num-layers"},
              absl::StrFormat("--%s %d is above --num-layers %d. Lower it, or remove it to choose "
                              "every layer.",
                              kActivationLayers, count, args.num_layers()));
  } else if (count > stage_layers) {
    job.Warning({kActivationLayers, "pipeline-model-parallel-size"},
                absl::StrFormat(
                    "--%s counts within a stage or its chunk, which has %d layers. Make it at most "
                    "that.",
                    kActivationLayers, stage_layers));
  }
  job.WarnIfIdle({kActivationLayers}, args.recompute_activation_function(), kRecomputeActivation);
}

void CheckRecomputeActivation(Job& job) {
  CheckActivationLayers(job);
  const v1::Args& args = job.args();
  if (!args.recompute_activation_function()) return;
  if (args.recompute_method() == "uniform") {
    job.Error({kRecomputeActivation, "recompute-method"},
              "--recompute-activation-function cannot be combined with --recompute-method uniform, "
              "which recomputes every layer whole. Choose block, or remove one of them.");
  }
  if (args.recompute_granularity() == "selective") {
    job.Error({kRecomputeActivation, "recompute-granularity"},
              "--recompute-activation-function cannot be combined with --recompute-granularity "
              "selective. Remove the second.");
  }
  for (const char* adaptive : {"adaptive-recompute-device-size", "adaptive-recompute-device-swap",
                               "adaptive-memory-optimization"}) {
    job.Excludes(kRecomputeActivation, adaptive, "both choose what to recompute");
  }
  job.Excludes(kRecomputeActivation, "compress-dense", "both take over the activation's storage");
}

Patches RecomputeActivationPatches(const v1::Args& args) {
  const int full = FullyRecomputedLayers(args);
  const int count = args.has_recompute_activation_function_num_layers()
                        ? args.recompute_activation_function_num_layers()
                        : args.num_layers();
  Patches patches(1);
  v1::MlpActivationPatch& patch = *patches[0].mutable_mlp_activation();
  for (int layer = 1; const int priority : RecomputePriorities(args)) {
    if (full <= priority && priority < full + count) patch.add_layers(layer);
    ++layer;
  }
  return patches;
}

}  // namespace

Feature RecomputeActivationFeature() {
  return {.name = kRecomputeActivation,
          .check = CheckRecomputeActivation,
          .patches = RecomputeActivationPatches};
}

}  // namespace ballast::features
