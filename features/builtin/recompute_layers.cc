// "recompute-granularity": whole layers run again in the backward pass. It is Megatron's own, so no
// optimization level limits it.

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/stages.h"

namespace ballast::features {
namespace {

constexpr const char* kRecomputeGranularity = "recompute-granularity";

void CheckRecomputeLayers(Job& job) {
  const v1::Args& args = job.args();
  const bool full = args.recompute_granularity() == "full";
  job.WarnIfIdle({"recompute-method", "recompute-num-layers"}, full, kRecomputeGranularity, "full");
  if (args.recompute_granularity() == "selective") {
    job.Note({kRecomputeGranularity},
             "--recompute-granularity selective is how Ballast always works: attention keeps no "
             "scores, and computes them again in the backward pass.");
  }
  if (!full) return;
  job.Requires(kRecomputeGranularity, "recompute-method", "block or uniform says which layers");
  job.Requires(kRecomputeGranularity, "recompute-num-layers", "it says how many layers");
  if (args.recompute_num_layers() > args.num_layers()) {
    job.Error({"recompute-num-layers", "num-layers"},
              absl::StrFormat("--recompute-num-layers %d is above --num-layers %d. Lower it.",
                              args.recompute_num_layers(), args.num_layers()));
  }
}

Patches RecomputeLayersPatches(const v1::Args& args) {
  if (args.recompute_granularity() != "full") return {};
  const bool uniform = args.recompute_method() == "uniform";
  Patches patches(1);
  v1::LayerCheckpointingPatch& patch = *patches[0].mutable_layer_checkpointing();
  patch.set_group_size(uniform ? args.recompute_num_layers() : 1);
  for (int layer = 1; const int priority : RecomputePriorities(args)) {
    if (priority < FullyRecomputedLayers(args)) patch.add_layers(layer);
    ++layer;
  }
  return patches;
}

}  // namespace

Feature RecomputeLayersFeature() {
  return {.name = kRecomputeGranularity,
          .level = 0,
          .check = CheckRecomputeLayers,
          .patches = RecomputeLayersPatches};
}

}  // namespace ballast::features
