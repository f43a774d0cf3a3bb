#include "features/resolve.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "features/flags/read_flags.h"
#include "features/loaded_model.h"
#include "features/memory/estimate.h"
#include "features/rules/elastic.h"
#include "features/rules/rules.h"
#include "layout/adapters.h"
#include "layout/tensors.h"
#include "plan/read.h"
#include "protocol/device.h"

namespace ballast::features {
namespace {

bool IsActive(const Feature& feature, const Job& job) {
  return feature.level == 0 || job.Given(feature.name);
}

void CheckLevel(const Feature& feature, Job& job) {
  const int allowed = job.args().optimization_level();
  if (!IsActive(feature, job) || feature.level <= allowed) return;
  job.Error({feature.name, "optimization-level"},
            absl::StrFormat("--%s is a level %d feature, and --optimization-level is %d. Raise the "
                            "level, or remove the switch.",
                            feature.name, feature.level, allowed));
}

void AddPatches(const Feature& feature, Job& job, v1::Plan& plan) {
  for (v1::Patch& patch : feature.patches(job.args())) {
    patch.set_feature(feature.name);
    patch.set_target(v1::Patch::descriptor()->FindFieldByNumber(patch.settings_case())->name());
    const auto earlier =
        std::ranges::find(plan.patches(), patch.settings_case(), &v1::Patch::settings_case);
    if (earlier != plan.patches().end()) {
      job.Error({earlier->feature(), feature.name},
                absl::StrFormat("--%s and --%s both replace the trainer's %s. Remove one of them.",
                                earlier->feature(), feature.name, patch.target()));
    }
    *plan.add_patches() = std::move(patch);
  }
}

void CountParameters(Job& job, v1::Plan& plan) {
  const layout::ModelShape shape = plan::ShapeOf(plan);
  plan.set_parameters(layout::CountParameters(shape));
  plan.set_adapter_parameters(layout::CountAdapterParameters(shape));
  const int64_t loaded = job.facts().adapter_parameters();
  if (loaded == 0 || loaded == plan.adapter_parameters()) return;
  job.Error({"lora-load", "load"},
            absl::StrFormat("The loaded adapters have %s, and such adapters on every layer of this "
                            "model have %s. Load the base that they were made for.",
                            Plural(loaded, "parameter"), FormatCount(plan.adapter_parameters())));
}

void AddMemory(const Job& job, v1::Plan& plan) {
  const v1::Facts facts = WithJobsThreads(job.spec(), job.facts());
  *plan.mutable_memory() = EstimateMemory(plan, facts, /*on_gpu=*/false);
  if (job.spec().device() != kCpuDevice)
    *plan.mutable_gpu_memory() = EstimateMemory(plan, facts, /*on_gpu=*/true);
}

v1::Plan MakePlan(Job& job, bool has_model, std::span<const Feature> features, bool estimates) {
  v1::Plan plan;
  plan.set_world_size(job.spec().world_size());
  *plan.mutable_args() = job.args();
  for (const Feature& feature : features) {
    if (job.valid() && has_model && IsActive(feature, job)) AddPatches(feature, job, plan);
  }
  if (!job.valid()) {
    plan.clear_patches();
  } else if (has_model && job.args().has_padded_vocab_size()) {
    CountParameters(job, plan);
    if (estimates) AddMemory(job, plan);
    if (job.resumes()) *plan.mutable_resumes_from() = job.facts().checkpoint().progress();
  }
  LeaveTokenizerOpen(job, *plan.mutable_args());
  return plan;
}

// A job that names an earlier step of its own folder, and is no rerun after all, goes back to it.
v1::Facts RolledBack(v1::Facts facts) {
  *facts.mutable_checkpoint() = facts.rollback();
  facts.clear_rollback();
  facts.clear_is_rerun();
  return facts;
}

Resolution ResolveJob(const v1::JobSpec& spec, const v1::Facts& facts,
                      std::span<const Feature> features, bool estimates) {
  Job job(facts);
  ReadFlags(WithLoadedModel(spec, job), job);
  // A model that comes from `load` is unknown until a worker has read its files.
  const bool has_model = job.Usable({"num-layers", "hidden-size", "num-attention-heads"});
  if (!has_model) LeaveTokenizerOpen(job, job.mutable_args());
  CheckRanks(job);
  CheckBatches(job);
  CheckSchedule(job);
  CheckData(job);
  for (const v1::Diagnostic& found : facts.diagnostics()) {
    job.Report(found.severity(), {found.flags().begin(), found.flags().end()}, found.message());
  }
  for (const Feature& feature : features) {
    CheckLevel(feature, job);
    feature.check(job);
  }

  WarnOfUpstreamDifferences(job);

  std::vector<Job> smaller = ShrinkJob(job);
  v1::Plan plan = MakePlan(job, has_model, features, estimates);
  for (Job& one : smaller) {
    if (job.valid()) *plan.add_smaller_plans() = MakePlan(one, has_model, features, estimates);
  }
  Resolution resolution{job.valid(), job.diagnostics(), job.spec(), std::move(plan)};
  if (!resolution.valid && facts.has_rollback())
    return ResolveJob(spec, RolledBack(facts), features, estimates);
  std::ranges::stable_sort(resolution.diagnostics, {}, &v1::Diagnostic::severity);
  return resolution;
}

}  // namespace

std::string Resolution::Errors() const {
  std::string text;
  for (const v1::Diagnostic& diagnostic : diagnostics) {
    if (diagnostic.severity() != v1::Diagnostic::ERROR) continue;
    absl::StrAppend(&text, text.empty() ? "" : " ", diagnostic.message());
  }
  return text;
}

v1::ValidateJobResponse Resolution::ToResponse() const {
  v1::ValidateJobResponse response;
  response.set_valid(valid);
  response.mutable_diagnostics()->Assign(diagnostics.begin(), diagnostics.end());
  *response.mutable_plan() = plan;
  return response;
}

Resolution Resolve(const v1::JobSpec& spec, const v1::Facts& facts,
                   std::span<const Feature> features) {
  return ResolveJob(spec, facts, features, /*estimates=*/true);
}

Resolution ResolveWithoutMemory(const v1::JobSpec& spec, const v1::Facts& facts) {
  return ResolveJob(spec, facts, Registry(), /*estimates=*/false);
}

v1::Facts WithJobsThreads(const v1::JobSpec& spec, v1::Facts facts) {
  if (spec.has_threads_per_rank()) facts.set_threads(spec.threads_per_rank());
  return facts;
}

}  // namespace ballast::features
