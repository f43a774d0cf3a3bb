// "use-megatron-fsdp": gradients, and weights too, are sharded between their uses (ZeRO-2, ZeRO-3).
#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

constexpr const char* kFsdp = "use-megatron-fsdp";
constexpr const char* kStrategy = "data-parallel-sharding-strategy";

void CheckSharding(Job& job) {
  const v1::Args& args = job.args();
  const bool is_default = args.data_parallel_sharding_strategy() == "optim_grads_params";
  if (args.enable_zero3() && !is_default) {
    job.Warning({"enable-zero3", kStrategy},
                "--enable-zero3 shards the weights, whatever --data-parallel-sharding-strategy "
                "says. Remove one of them.");
  } else {
    job.WarnIfIdle({kStrategy}, args.use_megatron_fsdp() || is_default, kFsdp);
  }
  job.WarnIfIdle({"param-gather-budget"}, ShardsWeights(args),
                 args.use_megatron_fsdp() ? kStrategy : kFsdp,
                 args.use_megatron_fsdp() ? "optim_grads_params" : "");
  if (!ShardsGradients(args)) return;
  const char* const flag = args.enable_zero3() ? "enable-zero3" : kFsdp;
  if (job.grid().stage_ranks() == 1) {
    job.Note(
        {flag, "world-size"},
        absl::StrFormat("--%s saves nothing here, since no two ranks hold the same layer.", flag));
  } else if (job.WholeDataParallelSize() == 1 && !args.has_num_experts()) {
    job.Note({flag, "world-size"},
             absl::StrFormat("--%s saves next to nothing here, since there is one data-parallel "
                             "rank, and tensor-parallel ranks share only their norms.",
                             flag));
  } else if (job.MicroBatches() > 1 || job.Given("min-world-size")) {
    // An elastic job has more micro-batches on fewer ranks.
    job.Note({flag, "global-batch-size"},
             absl::StrFormat("--%s reduces each micro-batch's gradients by themselves. With "
                             "several in a step, results agree with the unsharded job's up to "
                             "rounding, and not bit for bit.",
                             flag));
  }
}

Patches ShardingPatches(const v1::Args& args) {
  if (!ShardsGradients(args)) return {};
  Patches patches(1);
  patches[0].mutable_sharding()->set_weights(ShardsWeights(args));
  return patches;
}

}  // namespace

Feature ShardingFeature() {
  return {.name = kFsdp, .level = 0, .check = CheckSharding, .patches = ShardingPatches};
}

}  // namespace ballast::features
