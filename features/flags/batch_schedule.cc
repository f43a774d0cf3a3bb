#include "features/flags/batch_schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "plan/batch_sizes.h"

namespace ballast::features {

namespace {

constexpr const char* kRamp = "rampup-batch-size";
constexpr const char* kSteps = "step-batch-size-schedule";
constexpr const char* kGlobal = "global-batch-size";

void ReportConflict(const char* other, Job& job) {
  job.Error({kSteps, other}, absl::StrCat("--", kSteps, " and --", other,
                                          " both set the batch size. Remove one of them."));
}

// Returns whether the schedule can be used.
bool CheckBatchSchedule(Job& job) {
  v1::Args& args = job.mutable_args();
  const bool has_steps = !args.step_batch_size_schedule().empty();
  if (has_steps && !args.rampup_batch_size().empty()) ReportConflict(kRamp, job);
  if (!has_steps && !args.has_global_batch_size()) {
    job.Error({kRamp, kGlobal}, "--rampup-batch-size ends at --global-batch-size. Add that.");
    return false;
  }
  if (!args.has_seq_length()) return false;  // That has its own error.
  const absl::StatusOr<BatchSchedule> schedule = plan::BatchScheduleOf(args);
  if (!schedule.ok()) {
    const char* const flag = has_steps ? kSteps : kRamp;
    const auto& words = has_steps ? args.step_batch_size_schedule() : args.rampup_batch_size();
    job.Error({flag}, absl::StrCat("--", flag, " ", Quoted(absl::StrJoin(words, " ")), " ",
                                   schedule.status().message()));
    return false;
  }
  const int64_t largest = std::ranges::max(schedule->phases, {}, &BatchSchedule::Phase::size).size;
  if (job.Named(kGlobal) && args.global_batch_size() != largest) ReportConflict(kGlobal, job);
  args.set_global_batch_size(static_cast<int32_t>(largest));
  return true;
}

// The largest unit in which every length is whole, unless one would then be out of range.
int64_t UnitOf(const BatchSchedule& batches, const std::map<std::string, int64_t>& samples) {
  int64_t unit = batches.CommonDivisor(0);
  for (const auto& [flag, count] : samples) unit = std::gcd(unit, count);
  const auto fits = [unit](const auto& length) { return length.second / unit <= INT32_MAX; };
  return std::ranges::all_of(samples, fits) ? unit : batches.CommonDivisor(0);
}

// Rewrites the lengths that are given in the job's own steps.
void CountStepsInUnits(const BatchSchedule& batches, int64_t decay_steps, int64_t unit,
                       v1::Args& args) {
  const auto units = [&](int64_t steps) { return batches.Advance(0, steps) / unit; };
  if (args.has_lr_decay_iters()) args.set_lr_decay_iters(units(args.lr_decay_iters()));
  if (args.has_lr_warmup_iters()) args.set_lr_warmup_iters(units(args.lr_warmup_iters()));
  if (args.has_lr_wsd_decay_iters()) {
    const int64_t end = std::max(decay_steps, args.lr_wsd_decay_iters());
    args.set_lr_wsd_decay_iters(units(end) - units(end - args.lr_wsd_decay_iters()));
  }
  args.set_lr_schedule_batch_size(static_cast<int32_t>(unit));
}

}  // namespace

void ReadBatchSchedule(Job& job) {
  if (!plan::HasBatchSchedule(job.args()) || CheckBatchSchedule(job)) return;
  job.mutable_args().clear_rampup_batch_size();
  job.mutable_args().clear_step_batch_size_schedule();
}

void ReadScheduledLengths(OtherArgs& other) {
  Job& job = other.job();
  v1::Args& args = other.args();
  const BatchSchedule batches = job.batch_schedule();
  std::map<std::string, int64_t> samples;
  for (const char* flag :
       {"train-samples", "lr-decay-samples", "lr-warmup-samples", "lr-wsd-decay-samples"}) {
    if (const std::optional<int64_t> count = other.Count(flag)) samples[flag] = *count;
  }
  if (samples.contains("train-samples")) {
    const int64_t steps = plan::StepsOfSamples(args, batches, job.start().consumed_samples(),
                                               samples["train-samples"]);
    other.ApplyAlias("train-samples", "train-iters", absl::StrCat(job.start().iteration() + steps));
  }
  if (!args.has_lr_schedule_batch_size()) {
    int64_t decay_steps = args.has_train_iters() ? args.train_iters() : INT32_MAX;
    if (args.has_lr_decay_iters()) decay_steps = args.lr_decay_iters();
    CountStepsInUnits(batches, decay_steps, UnitOf(batches, samples), args);
  }
  const int64_t unit = args.lr_schedule_batch_size();
  const bool has_decay = args.has_lr_decay_iters() || samples.contains("lr-decay-samples");
  for (const auto& [flag, count] : samples) {
    if (flag == "train-samples" && has_decay) continue;
    const std::string target = flag == "train-samples"
                                   ? "lr-decay-iters"
                                   : absl::StrReplaceAll(flag, {{"samples", "iters"}});
    other.ApplyAlias(flag, target, absl::StrCat(count / unit));
    if (count % unit == 0) continue;
    job.Warning({flag},
                absl::StrFormat("The learning-rate schedule counts in units of %d samples, and "
                                "rounds --%s down. Give a multiple of that.",
                                unit, flag));
  }
}

}  // namespace ballast::features
