#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/flags/aliases.h"

namespace ballast::features {
namespace {

constexpr const char* kPretrained = "pretrained-checkpoint";

// 0 if the flags that give it are missing or faulty, which is an error of their own.
int64_t GlobalBatch(const Job& job) {
  const v1::Args& args = job.args();
  if (args.has_global_batch_size()) return args.global_batch_size();
  const int64_t model_ranks =
      int64_t{args.tensor_model_parallel_size()} * args.pipeline_model_parallel_size();
  return args.micro_batch_size() * (job.spec().world_size() / model_ranks);
}

void SpellSamples(OtherArgs& other) {
  const int64_t batch = GlobalBatch(other.job());
  FlagNames rounded;
  for (const std::string length : {"train", "lr-decay", "lr-warmup", "lr-wsd-decay"}) {
    const std::string flag = length + "-samples";
    const std::optional<int64_t> samples = other.Count(flag);
    if (!samples) continue;
    if (batch == 0) {
      other.job().MarkUnusable(length + "-iters");
      continue;
    }
    other.Spell(flag, length + "-iters", absl::StrCat(*samples / batch));
    if (*samples % batch != 0 && other.Has(flag)) rounded.push_back(flag);
  }
  if (rounded.empty()) return;
  other.job().Warning(
      rounded, absl::StrFormat("Ballast counts whole steps of %d samples and rounds --%s down, "
                               "which moves the learning-rate schedule by less than a step. Give "
                               "multiples of %d to avoid that.",
                               batch, absl::StrJoin(rounded, ", --"), batch));
}

// Upstream falls back on it if `load` is empty, which no rule can see.
void SpellPretrained(OtherArgs& other) {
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
    other.Spell(kPretrained, "finetune", "true");
  }
}

}  // namespace

void SpellTraining(OtherArgs& other) {
  SpellSamples(other);
  SpellPretrained(other);
  // Without a mask, all micro-batches count the same tokens, and the two means are one.
  if (other.Switch("calculate-per-token-loss") && other.args().eod_mask_loss()) {
    other.Refuse("calculate-per-token-loss", {"eod-mask-loss"},
                 "with --eod-mask-loss asks for a mean over the whole step's tokens, which Ballast "
                 "does not support. Remove it, to average over each micro-batch.");
  }
}

}  // namespace ballast::features
