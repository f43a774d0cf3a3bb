// "recompute-granularity": whole layers run again in the backward pass. It is Megatron's own, so no
// level limits it.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "features/job/feature.h"
#include "features/model/stages.h"

namespace ballast::features {
namespace {

constexpr const char* kName = "recompute-granularity";

void Check(Job& job) {
  const v1::Args& args = job.args();
  const bool full = args.recompute_granularity() == "full";
  job.WarnIfIdle({"recompute-method", "recompute-num-layers"}, full, kName, "full");
  if (args.recompute_granularity() == "selective") {
    job.Note({kName},
             "--recompute-granularity selective is how Ballast always works: attention keeps no "
             "scores, and computes them again in the backward pass.");
  }
  if (!full) return;
  job.Requires(kName, "recompute-method", "block or uniform says which layers");
  job.Requires(kName, "recompute-num-layers", "it says how many layers");
  if (args.recompute_num_layers() > args.num_layers()) {
    job.Error({"recompute-num-layers", "num-layers"},
              absl::StrFormat("--recompute-num-layers %d is above --num-layers %d. Lower it.",
                              args.recompute_num_layers(), args.num_layers()));
  }
}

Patches MakePatches(const v1::Args& args) {
  if (args.recompute_granularity() != "full") return {};
  const bool uniform = args.recompute_method() == "uniform";
  Patches patches(1);
  v1::LayerCheckpointingPatch& patch = *patches[0].mutable_layer_checkpointing();
  patch.set_group_size(uniform ? args.recompute_num_layers() : 1);
  for (int layer = 1; const int priority : RecomputePriorities(args)) {
    if (priority < LayersRecomputedWhole(args)) patch.add_layers(layer);
    ++layer;
  }
  return patches;
}

}  // namespace

int LayersRecomputedWhole(const v1::Args& args) {
  if (args.recompute_granularity() != "full") return 0;
  return args.recompute_method() == "uniform" ? args.num_layers() : args.recompute_num_layers();
}

Feature RecomputeLayersFeature() {
  return {.name = kName, .level = 0, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
