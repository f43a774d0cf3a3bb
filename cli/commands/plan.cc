#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/client/job_input.h"
#include "cli/commands/commands.h"
#include "cli/display/layout_table.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "features/layouts/describe.h"
#include "features/layouts/layout_flags.h"
#include "features/layouts/missing_flags.h"
#include "features/rank_layouts.h"
#include "protocol/device.h"

namespace ballast::cli {
namespace {

using features::layouts::FlagChanges;

// A job that has all the flags that it needs, and what its files say.
struct CompletedJob {
  v1::JobSpec spec;
  v1::Facts facts;
  std::vector<std::string> added;  // The words that complete the job as it was given.
};

// The ranks that the job was given decide its threads, and its own layout may use fewer.
v1::Facts FactsForAnyLayout(const v1::JobSpec& spec) {
  return ReadLocalFacts(features::layouts::WithoutLayout(spec).AppliedTo(spec),
                        preflight::MissingFiles::kUnknown);
}

CompletedJob CompleteJob(const JobInput& input) {
  v1::Facts facts = FactsForAnyLayout(input.spec);
  FlagChanges missing = features::layouts::MissingFlags(
      input.spec, features::ResolveWithoutMemory(input.spec, facts).spec);
  if (input.config_is_bf16 && !features::layouts::Names(input.spec, "bf16")) missing.Set("bf16");
  CompletedJob job{missing.AppliedTo(input.spec), std::move(facts), missing.Words()};
  // What the data's files say depends on the length of a sample and on their number.
  if (!job.added.empty()) job.facts = FactsForAnyLayout(job.spec);
  if (input.lacks_weights) job.added.emplace_back("--allow-missing-weights");
  return job;
}

std::vector<std::string> Assumptions(const CompletedJob& job, const features::Ranking& ranking,
                                     bool on_gpu) {
  std::string rates;
  for (const Flag& flag : FlagsOf(v1::RateSettings::descriptor())) {
    if (flag.IsPresent(ranking.rates))
      absl::StrAppend(&rates, " --", flag.name(), " ", flag.Text(ranking.rates));
  }
  std::vector<std::string> lines = {
      absl::StrCat("The step times are estimates. They assume, in TFLOP/s, GB/s and microseconds:",
                   rates),
      on_gpu ? "The default rates are meant for an H100, and have not been measured."
             : "The ranks are taken to be CPUs. For GPUs, add --device cuda."};
  if (!job.added.empty()) {
    lines.push_back(absl::StrCat("For what the job leaves open, each layout's flags begin with ",
                                 absl::StrJoin(job.added, " ")));
  }
  if (!ranking.micro_batch_decides.empty()) {
    lines.push_back(
        absl::StrCat("The micro-batch size stays, since it decides ", ranking.micro_batch_decides,
                     ". To search it too, add --unset micro-batch-size --global-batch-size ",
                     ranking.job.plan.args().global_batch_size()));
  }
  if (!ranking.is_complete) {
    lines.emplace_back(
        "The search reached the limit on its work, so it may have missed layouts. --keep narrows "
        "it.");
  }
  return lines;
}

std::string Heading(const v1::Plan& plan, features::MemoryLimit limit) {
  return absl::StrFormat("The fastest layouts of %s on %s%s, for a global batch of %s.",
                         Plural(plan.parameters(), "parameter"), Plural(plan.world_size(), "rank"),
                         limit.bytes == INT64_MAX
                             ? ", without a --memory-per-rank"
                             : absl::StrCat(" with ", FormatBytes(limit.bytes), " each"),
                         FormatCount(plan.args().global_batch_size()));
}

void PrintOwnLayout(const CompletedJob& job, const v1::RateSettings& rates, bool on_gpu) {
  const features::Resolution own = features::ResolveWithoutMemory(job.spec, job.facts);
  if (!own.valid) return;
  const v1::RankedLayout layout = features::layouts::DescribeLayout(
      own.plan, features::WithJobsThreads(own.spec, job.facts), rates, on_gpu);
  PrintLine(absl::StrFormat("The job's own layout takes %s a step, and needs %s.",
                            StepTimeText(layout.step_seconds()), FormatBytes(layout.peak_bytes())));
}

absl::Status UnknownSize(const v1::Args& args) {
  return absl::InvalidArgumentError(
      args.has_num_layers()
          ? "The vocabulary's size is in a tokenizer that is not on this machine. Add --vocab-size."
          : "The model's size is in files that are not on this machine. Give --load a folder with "
            "its config.json, or give the model's flags.");
}

absl::StatusOr<ExitStatus> RunPlan(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobInput input, ReadJob(invocation, /*needs_weights=*/false));
  const CompletedJob job = CompleteJob(input);
  const bool on_gpu = features::ResolveWithoutMemory(job.spec).spec.device() == kCudaDevice;
  const features::MemoryLimit limit{MemoryPerRank(invocation).value_or(INT64_MAX), on_gpu};
  features::Ranking ranking = features::RankLayouts(
      job.spec, job.facts,
      {limit, invocation.Get<v1::SearchSettings>(), invocation.Get<v1::RateSettings>()});

  // The job's own warnings are about one layout, and are left to `ballast validate`.
  std::erase_if(ranking.job.diagnostics, [](const v1::Diagnostic& diagnostic) {
    return diagnostic.severity() != v1::Diagnostic::ERROR;
  });
  v1::ValidateJobResponse report = input.Prepended(ranking.job.ToResponse());
  google::protobuf::erase_if(*report.mutable_diagnostics(), [](const v1::Diagnostic& diagnostic) {
    return diagnostic.severity() == v1::Diagnostic::NOTE;
  });
  if (!ReportBeforeLaunch(report, invocation.json())) return kRefused;
  if (ranking.job.plan.parameters() == 0) return UnknownSize(ranking.job.plan.args());

  const std::vector<std::string> assumptions = Assumptions(job, ranking, on_gpu);
  if (invocation.json() || ranking.layouts.empty()) {
    for (const std::string& line : assumptions) PrintErrorLine(line);
  }
  if (ranking.layouts.empty()) return absl::InvalidArgumentError(ranking.why_none_fits);
  for (v1::RankedLayout& layout : ranking.layouts) {
    std::vector<std::string> words = job.added;
    words.insert(words.end(), layout.flags().begin(), layout.flags().end());
    layout.mutable_flags()->Assign(words.begin(), words.end());
    if (invocation.json()) PrintJson(layout);
  }
  if (invocation.json()) return kDone;
  PrintLine(Heading(ranking.job.plan, limit));
  PrintOwnLayout(job, ranking.rates, on_gpu);
  PrintLine("");
  PrintLayouts(ranking.layouts);
  PrintLine("");
  for (const std::string& line : assumptions) PrintLine(line);
  return kDone;
}

}  // namespace

Command PlanCommand() {
  return {.name = "plan",
          .summary = "Lists the parallel layouts that fit a job's ranks, fastest first.",
          .example = "config.json --device cuda --world-size 64 --memory-per-rank 80GiB",
          .operand = Operand::kJob,
          .options = {v1::JobInputSettings::descriptor(), v1::MemorySettings::descriptor(),
                      v1::SearchSettings::descriptor(), v1::RateSettings::descriptor()},
          .run = RunPlan};
}

}  // namespace ballast::cli
