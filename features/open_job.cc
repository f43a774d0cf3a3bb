#include "features/open_job.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "features/layouts/layout_flags.h"
#include "features/layouts/stage_split.h"
#include "plan/batch_sizes.h"
#include "plan/read.h"
#include "protocol/diagnostic.h"

namespace ballast::features {
namespace {

using layouts::Layout;
using layouts::Sharding;

constexpr const char* kMicroBatchSize = "micro-batch-size";
// Few rules depend on the layout, so a job that fails under so many fails under all.
constexpr int kMaxExamplesTried = 32;

// Returns what is computed over a micro-batch as a whole, or an empty string.
std::string WhatMicroBatchDecides(const ModelConfig& model) {
  const auto has = [&model](const LossTerm& term) {
    return std::ranges::count(model.loss_terms, term.label, &LossTerm::label) > 0;
  };
  // A micro-batch of conversations is one sequence.
  if (has(kAuxLoss) || (has(kSeqAuxLoss) && model.conversations)) return "the load-balancing loss";
  if (model.router.capacity_factor > 0) return "which tokens the experts drop";
  if (model.router.round_robin) return "the routing of --fix-router";
  if (model.documents.mask_loss && !model.conversations) return "how --eod-mask-loss weighs tokens";
  return "";
}

// Whether the diagnostic holds a parallel size or the batch against another flag.
bool DependsOnLayout(const v1::Diagnostic& diagnostic) {
  return diagnostic.flags_size() > 1 &&
         std::ranges::any_of(diagnostic.flags(), [](const std::string& flag) {
           return flag == "global-batch-size" || flag == "expert-model-parallel-size";
         });
}

}  // namespace

OpenJob::OpenJob(v1::JobSpec spec, const v1::Facts& facts, std::vector<std::string> kept)
    : spec_(std::move(spec)), facts_(facts), common_(layouts::WithoutLayout(spec_)) {
  space_.args = ResolveWithoutMemory(spec_, facts_).plan.args();
  space_.batch_divisor = static_cast<int>(
      plan::BatchScheduleOf(space_.args).value_or(BatchSchedule()).CommonDivisor(0));
  space_.kept = std::move(kept);
  common_.Add(layouts::PinnedFlags(spec_, space_.args));
  example_ = CheckAllButTheLayout();
  // The job's own layout may be one that Ballast replaces, on fewer ranks.
  space_.world = example_.plan.world_size();
  const v1::Args& args = space_.args;
  const bool is_described = args.has_num_layers() && args.has_num_attention_heads() &&
                            args.has_global_batch_size() && args.has_seq_length();
  if (!is_described) return;
  space_.needs_sharded_optimizer = true;
  std::optional<Layout> layout = FindExample();
  if (!layout || example_.plan.parameters() == 0) return;
  if (args.has_micro_batch_size() && !space_.Keeps(kMicroBatchSize))
    micro_batch_decides_ = WhatMicroBatchDecides(plan::ModelConfigOf(example_.plan));
  if (!micro_batch_decides_.empty()) {
    space_.kept.emplace_back(kMicroBatchSize);
    layout = FindExample();
  }
  if (layout) AskTheRules(*layout);
}

layouts::FlagChanges OpenJob::FlagsFor(const Layout& layout) const {
  layouts::FlagChanges flags = layouts::LayoutFlags(layout, space_.args.has_num_experts(), common_);
  // These tune what the layout does not use, and would only draw a warning.
  for (const auto& [flag, has_effect] :
       {std::pair{"ddp-bucket-size", layout.overlap || space_.args.release_gradients()},
        {"param-and-grad-buffer-pad", layout.sharding != Sharding::kNone},
        {"param-gather-budget", layout.sharding == Sharding::kWeights}}) {
    if (!has_effect && layouts::Names(spec_, flag)) flags.unset.emplace_back(flag);
  }
  return flags;
}

v1::JobSpec OpenJob::SpecFor(const Layout& layout) const {
  return FlagsFor(layout).AppliedTo(spec_);
}

Resolution OpenJob::CheckAllButTheLayout() const {
  const layouts::StageSplit one_stage;
  Resolution job = ResolveWithoutMemory(
      SpecFor({.split = &one_stage, .sharding = Sharding::kOptimizer}), facts_);
  std::erase_if(job.diagnostics, DependsOnLayout);
  job.valid = job.Errors().empty();
  return job;
}

std::optional<Layout> OpenJob::FindExample() {
  int tried = 0;
  for (const int stages : layouts::StageCounts(space_)) {
    split_ = layouts::EvenSplit(space_.args, stages);
    for (const Layout& layout : layouts::Candidates(space_, split_)) {
      if (layout.sharding != Sharding::kOptimizer) continue;
      if (tried == kMaxExamplesTried) return std::nullopt;
      Resolution trial = ResolveWithoutMemory(SpecFor(layout), facts_);
      if (tried++ == 0 || trial.valid) example_ = std::move(trial);
      if (example_.valid) return layout;
    }
  }
  if (tried == 0) ExplainNoLayout();
  return std::nullopt;
}

void OpenJob::ExplainNoLayout() {
  const v1::Args& args = space_.args;
  const bool has_schedule = plan::HasBatchSchedule(args);
  std::string message = absl::StrFormat(
      "No layout of %s divides this job: its %s, %s, %sand %s %d.", Plural(space_.world, "rank"),
      Plural(args.num_layers(), "layer"), Plural(args.num_attention_heads(), "attention head"),
      args.has_num_experts() ? absl::StrCat(Plural(args.num_experts(), "expert"), ", ") : "",
      has_schedule ? "batch sizes in multiples of" : "--global-batch-size", space_.batch_divisor);
  for (const std::string& name : space_.kept) {
    const Flag flag = *FindFlag(v1::Args::descriptor(), name);
    absl::StrAppend(&message, " --", name,
                    flag.IsPresent(args) ? absl::StrCat(" stays at ", flag.Text(args))
                                         : " is to be kept, and the job has none");
    if (name == kMicroBatchSize && !micro_batch_decides_.empty())
      absl::StrAppend(&message, " unless you --unset it, since it decides ", micro_batch_decides_);
    message += '.';
  }
  if (args.enable_expert_placement())
    message += " --enable-expert-placement needs two expert-parallel ranks or more.";
  absl::StrAppend(&message, " Change --world-size or ",
                  has_schedule ? "the batch sizes." : "--global-batch-size.");
  example_ = CheckAllButTheLayout();
  example_.diagnostics.insert(
      example_.diagnostics.begin(),
      MakeDiagnostic(v1::Diagnostic::ERROR, {"world-size", "global-batch-size"}, message));
  example_.valid = false;
}

// Each feature's rules stay in its own file, so they are asked and not repeated here.
void OpenJob::AskTheRules(const Layout& example) {
  const auto with = [&](auto change) {
    Layout layout = example;
    change(layout);
    return ResolveWithoutMemory(SpecFor(layout), facts_);
  };
  const Resolution unsharded = with([](Layout& layout) { layout.sharding = Sharding::kNone; });
  space_.needs_sharded_optimizer =
      !unsharded.valid || unsharded.plan.args().use_distributed_optimizer();
  // Under --use-legacy-models the rules allow it only without the overlapped all-gather.
  space_.may_reuse_fp32_param =
      with([](Layout& layout) { layout.reuse_fp32_param = layout.overlap = true; }).valid;
  space_.may_recompute_activation =
      with([](Layout& layout) { layout.recompute.activation = true; }).valid;
  space_.may_learn_order = with([](Layout& layout) {
                             layout.sharding = Sharding::kWeights;
                             layout.learns_order = true;
                           }).valid;
}

}  // namespace ballast::features
