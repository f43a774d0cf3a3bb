#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/flags/aliases.h"
#include "features/flags/batch_schedule.h"
#include "plan/model_flags.h"

namespace ballast::features {
namespace {

// Returns 0 if the flags that give it are missing or faulty, which is an error of their own.
int64_t GlobalBatch(const Job& job) {
  const v1::Args& args = job.args();
  if (args.has_global_batch_size()) return args.global_batch_size();
  return int64_t{args.micro_batch_size()} * job.grid().data_parallel();
}

// A resumed job may have another batch size than its checkpoint. Its schedule then keeps the
// checkpoint's steps, and its remaining samples are those that the checkpoint has not consumed.
void KeepSampleCountsOnResume(int64_t batch, OtherArgs& other) {
  const v1::CheckpointManifest& saved = other.job().facts().checkpoint();
  v1::Args& args = other.args();
  const std::optional<int64_t> samples = other.Count("train-samples");
  if (!samples || args.has_train_iters() || args.has_lr_decay_iters() ||
      args.has_lr_warmup_iters() || args.has_lr_wsd_decay_iters() ||
      args.has_lr_schedule_batch_size()) {
    return;
  }
  const int unit = plan::ScheduleBatchSize(saved.args());
  const v1::TrainingProgress& done = saved.progress();
  if (batch == unit && done.consumed_samples() == done.iteration() * batch) return;
  other.ApplyAlias("train-samples", "train-iters",
                   absl::StrCat(done.iteration() +
                                std::max<int64_t>(0, *samples - done.consumed_samples()) / batch));
  other.ApplyAlias("train-samples", "lr-schedule-batch-size", absl::StrCat(unit));
  if (!other.Has("lr-decay-samples"))
    other.ApplyAlias("train-samples", "lr-decay-iters", absl::StrCat(*samples / unit));
}

void ApplySampleCountAliases(OtherArgs& other) {
  if (!other.job().batch_schedule().is_constant()) return ReadScheduledLengths(other);
  const v1::Args& args = other.args();
  const int64_t batch = GlobalBatch(other.job());
  const bool has_own_steps = args.has_train_iters();
  if (batch > 0 && other.job().resumes()) KeepSampleCountsOnResume(batch, other);
  const int64_t schedule_batch =
      args.has_lr_schedule_batch_size() ? args.lr_schedule_batch_size() : batch;
  FlagNames rounded;
  const auto count_steps = [&](const char* flag, const char* steps_flag, int64_t step_samples) {
    const std::optional<int64_t> samples = other.Count(flag);
    if (!samples) return;
    if (step_samples == 0) return other.job().MarkUnusable(steps_flag);
    other.ApplyAlias(flag, steps_flag, absl::StrCat(*samples / step_samples));
    if (*samples % step_samples != 0 && other.Has(flag)) rounded.emplace_back(flag);
  };
  if (has_own_steps || !args.has_train_iters()) count_steps("train-samples", "train-iters", batch);
  count_steps("lr-decay-samples", "lr-decay-iters", schedule_batch);
  count_steps("lr-warmup-samples", "lr-warmup-iters", schedule_batch);
  count_steps("lr-wsd-decay-samples", "lr-wsd-decay-iters", schedule_batch);
  if (rounded.empty()) return;
  other.job().Warning(
      rounded, absl::StrFormat("Ballast counts whole steps of %d samples and rounds --%s down, "
                               "which moves the learning-rate schedule by less than a step. Give "
                               "multiples of %d to avoid that.",
                               schedule_batch, absl::StrJoin(rounded, ", --"), schedule_batch));
}

void ApplyTuningAliases(OtherArgs& other) {
  v1::Args& args = other.args();
  if (other.Switch("is-pairwise-dataset")) other.ApplyAlias("is-pairwise-dataset", "stage", "dpo");
  if (other.Switch("is-instruction-dataset") && args.stage() != "dpo")
    other.ApplyAlias("is-instruction-dataset", "stage", "sft");
  // Text is never padded.
  if (args.has_stage() && other.Has("tokenizer-padding-side")) {
    other.Refuse("tokenizer-padding-side", {"stage"},
                 "asks for samples that are padded on the left, which Ballast does not support. "
                 "Remove it.");
  }
  // Conversations are few and dear, so none is held back for an evaluation that never comes.
  if (args.has_stage() && !args.has_split() && !args.data_path().empty() && !Evaluates(args))
    args.set_split("1,0,0");
}

// As in Megatron, FSDP brings the distributed optimizer and the overlaps with it. No result
// changes.
void ApplyOptimizerAliases(OtherArgs& other) {
  v1::Args& args = other.args();
  if (other.Value("optimizer") == "dist_muon") {
    other.ApplyAlias("optimizer", "optimizer", "muon");
    other.ApplyAlias("optimizer", "use-distributed-optimizer", "");
  }
  if (args.use_megatron_fsdp() || args.enable_zero3() || args.swap_optimizer() ||
      args.optimizer_cpu_offload()) {
    if (args.has_use_distributed_optimizer() && !args.use_distributed_optimizer()) {
      other.job().Note(
          {"use-distributed-optimizer"},
          "Sharding or offloading turns on --use-distributed-optimizer, which changes no result.");
    }
    args.set_use_distributed_optimizer(true);
  }
  if (!ShardsGradients(args) || args.use_legacy_models()) return;
  if (!args.has_overlap_grad_reduce()) args.set_overlap_grad_reduce(true);
  if (!args.has_overlap_param_gather()) args.set_overlap_param_gather(args.overlap_grad_reduce());
}

}  // namespace

void ApplyTrainingAliases(OtherArgs& other) {
  ApplyOptimizerAliases(other);
  ApplyTuningAliases(other);
  ApplySampleCountAliases(other);
  // Without a loss mask all micro-batches have equally many tokens, so the per-token mean equals
  // the mean over micro-batches.
  if (other.Switch("calculate-per-token-loss") && other.args().eod_mask_loss() &&
      !other.args().has_stage()) {
    other.Refuse("calculate-per-token-loss", {"eod-mask-loss"},
                 "with --eod-mask-loss asks for a mean over the whole step's tokens, which Ballast "
                 "does not support. Remove it, to average over each micro-batch.");
  }
}

}  // namespace ballast::features
