#include "features/layouts/layout_flags.h"

#include <array>
#include <string_view>

#include "absl/strings/str_join.h"

namespace ballast::features::layouts {

namespace {

// A layout decides these flags.
constexpr auto kLayoutFlags = std::to_array<std::string_view>({
    "tensor-model-parallel-size",
    "sequence-parallel",
    "context-parallel-size",
    "pipeline-model-parallel-size",
    "num-layer-list",
    "decoder-first-pipeline-num-layers",
    "decoder-last-pipeline-num-layers",
    "num-layers-per-virtual-pipeline-stage",
    "num-virtual-stages-per-pipeline-rank",
    "expert-model-parallel-size",
    "micro-batch-size",
    "use-distributed-optimizer",
    "use-megatron-fsdp",
    "data-parallel-sharding-strategy",
    "enable-zero3",
    "overlap-grad-reduce",
    "overlap-param-gather",
    "reset-bucket-group-order",
    "reuse-fp32-param",
    "recompute-activation-function",
    "recompute-activation-function-num-layers",
    "recompute-granularity",
    "recompute-method",
    "recompute-num-layers",
    "enable-recompute-layers-per-pp-rank",
    // Each of the rest changes some of those above.
    "tp-2d",
    "unaligned-linear",
    "moe-extended-tp",
    "moe-tp-extend-ep",
    "account-for-embedding-in-pipeline-split",
    "account-for-loss-in-pipeline-split",
    "pipeline-model-parallel-layout",
    "pipeline-num-transformer-layers",
    "use-custom-fsdp",
    "use-torch-fsdp2",
    "recompute-activations",
});

void SetSharding(const Layout& layout, FlagChanges& flags) {
  if (layout.sharding >= Sharding::kOptimizer) flags.Set("use-distributed-optimizer");
  if (layout.sharding >= Sharding::kGradients) {
    flags.Set("use-megatron-fsdp");
    flags.Set("data-parallel-sharding-strategy",
              layout.sharding == Sharding::kWeights ? "optim_grads_params" : "optim_grads");
  } else if (layout.overlap) {
    flags.Set("overlap-grad-reduce");
    if (layout.sharding == Sharding::kOptimizer) flags.Set("overlap-param-gather");
  }
  if (layout.learns_order) flags.Set("reset-bucket-group-order");
}

void SetRecompute(const Layout& layout, FlagChanges& flags) {
  if (layout.recompute.activation) flags.Set("recompute-activation-function");
  if (layout.recompute.layers == 0) return;
  flags.Set("recompute-granularity", "full");
  flags.Set("recompute-method", "block");
  flags.Set("recompute-num-layers", layout.recompute.layers);
  if (layout.split->chunks > 1) flags.Set("enable-recompute-layers-per-pp-rank");
}

}  // namespace

FlagChanges WithoutLayout(const v1::JobSpec& spec) {
  FlagChanges flags;
  for (const std::string_view name : kLayoutFlags) {
    if (Names(spec, name)) flags.unset.emplace_back(name);
  }
  return flags;
}

FlagChanges LayoutFlags(const Layout& layout, bool has_experts, FlagChanges flags) {
  const StageSplit& split = *layout.split;
  flags.Set("tensor-model-parallel-size", layout.tensor_parallel);
  if (layout.sequence_parallel) flags.Set("sequence-parallel");
  if (layout.context_parallel > 1) flags.Set("context-parallel-size", layout.context_parallel);
  flags.Set("pipeline-model-parallel-size", split.stages);
  if (!split.stage_layers.empty())
    flags.Set("num-layer-list", absl::StrJoin(split.stage_layers, ","));
  if (split.chunks > 1) flags.Set("num-virtual-stages-per-pipeline-rank", split.chunks);
  if (has_experts) flags.Set("expert-model-parallel-size", layout.expert_parallel);
  flags.Set("micro-batch-size", layout.micro_batch_size);
  SetSharding(layout, flags);
  if (layout.reuse_fp32_param) flags.Set("reuse-fp32-param");
  SetRecompute(layout, flags);
  return flags;
}

FlagChanges PinnedFlags(const v1::JobSpec& spec, const v1::Args& args) {
  FlagChanges flags;
  if (!Names(spec, "global-batch-size") && args.has_global_batch_size() &&
      args.step_batch_size_schedule().empty())
    flags.Set("global-batch-size", args.global_batch_size());
  // DeepSeek-V2's routing, which alone scores a group by its best expert, defaults to EP groups.
  if (args.moe_router_group_score_experts() == 1 && args.has_moe_router_num_groups() &&
      !Names(spec, "moe-router-num-groups") && !Names(spec, "n-group")) {
    flags.Set("moe-router-num-groups", args.moe_router_num_groups());
  }
  return flags;
}

}  // namespace ballast::features::layouts
