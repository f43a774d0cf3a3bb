#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/flags/aliases.h"

namespace ballast::features {
namespace {

constexpr const char* kPretrained = "pretrained-checkpoint";

// Returns 0 if the flags that give it are missing or faulty, which is an error of their own.
int64_t GlobalBatch(const Job& job) {
  const v1::Args& args = job.args();
  if (args.has_global_batch_size()) return args.global_batch_size();
  return int64_t{args.micro_batch_size()} * job.grid().data_parallel();
}

void ApplySampleCountAliases(OtherArgs& other) {
  const int64_t batch = GlobalBatch(other.job());
  FlagNames rounded;
  for (const auto& [flag, steps_flag] : {std::pair{"train-samples", "train-iters"},
                                         {"lr-decay-samples", "lr-decay-iters"},
                                         {"lr-warmup-samples", "lr-warmup-iters"},
                                         {"lr-wsd-decay-samples", "lr-wsd-decay-iters"}}) {
    const std::optional<int64_t> samples = other.Count(flag);
    if (!samples) continue;
    if (batch == 0) {
      other.job().MarkUnusable(steps_flag);
      continue;
    }
    other.ApplyAlias(flag, steps_flag, absl::StrCat(*samples / batch));
    if (*samples % batch != 0 && other.Has(flag)) rounded.emplace_back(flag);
  }
  if (rounded.empty()) return;
  other.job().Warning(
      rounded, absl::StrFormat("Ballast counts whole steps of %d samples and rounds --%s down, "
                               "which moves the learning-rate schedule by less than a step. Give "
                               "multiples of %d to avoid that.",
                               batch, absl::StrJoin(rounded, ", --"), batch));
}

// Megatron falls back on --pretrained-checkpoint if the `load` folder is empty. No rule can see
// into that folder, so a job may give only one of the two.
void ApplyPretrainedAlias(OtherArgs& other) {
  const v1::Args& args = other.args();
  // `ballast resume` gives a `load` that must hold a checkpoint.
  if (!other.Has(kPretrained) || (args.has_load() && args.exit_on_missing_checkpoint())) return;
  if (!args.load().empty()) {
    other.Refuse(kPretrained, {"load"},
                 "and --load both say where to start. Keep the first for a new job, and the second "
                 "to go on with one.");
  } else if (!std::filesystem::path(other.Value(kPretrained)).is_absolute()) {
    other.Refuse(kPretrained, {}, "is not a full path. Give one, or use --load with --finetune.");
  } else {
    other.args().clear_load();
    other.Rename(kPretrained, "load");
    other.ApplyAlias(kPretrained, "finetune", "true");
  }
}

}  // namespace

void ApplyTrainingAliases(OtherArgs& other) {
  ApplySampleCountAliases(other);
  ApplyPretrainedAlias(other);
  // Without a loss mask all micro-batches have equally many tokens, so the per-token mean equals
  // the mean over micro-batches.
  if (other.Switch("calculate-per-token-loss") && other.args().eod_mask_loss()) {
    other.Refuse("calculate-per-token-loss", {"eod-mask-loss"},
                 "with --eod-mask-loss asks for a mean over the whole step's tokens, which Ballast "
                 "does not support. Remove it, to average over each micro-batch.");
  }
}

}  // namespace ballast::features
