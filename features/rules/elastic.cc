#include "features/rules/elastic.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "features/rules/rules.h"

namespace ballast::features {
namespace {

constexpr const char* kMinWorldSize = "min-world-size";

std::optional<Job> OnRanks(int ranks, Job job) {
  const layout::RankGrid full = job.grid();
  if (ranks % (full.tensor_parallel * full.stages) != 0) return std::nullopt;
  job.mutable_spec().set_world_size(ranks);
  v1::Args& args = job.mutable_args();
  args.set_context_parallel_size(std::gcd(full.context_parallel, job.grid().dense_replicas()));
  const int experts = std::gcd(full.expert_parallel, ranks / full.stages);
  args.set_expert_model_parallel_size(experts);
  if (experts == 1) {
    args.set_enable_expert_placement(false);
    job.MarkNotGiven("enable-expert-placement");
  }
  const int remote_experts = args.num_experts() - args.num_experts() / experts;
  args.set_expert_placement_spare_slots(
      std::min(args.expert_placement_spare_slots(), remote_experts));
  CheckRanks(job);
  return job.valid() ? std::optional(std::move(job)) : std::nullopt;
}

void ReportSizes(const std::vector<Job>& smaller, Job& job) {
  const layout::RankGrid full = job.grid();
  if (smaller.empty()) {
    job.Error({kMinWorldSize, "world-size"},
              absl::StrFormat("--%s %d leaves no smaller size to run on: a size must divide "
                              "--world-size %d, and be a multiple of the %d tensor- and "
                              "pipeline-parallel ranks. Lower it, or remove it.",
                              kMinWorldSize, job.spec().min_world_size(), full.world,
                              full.tensor_parallel * full.stages));
    return;
  }
  std::vector<int> sizes;
  sizes.reserve(smaller.size());
  for (const Job& one : smaller) sizes.push_back(one.spec().world_size());
  job.Note({kMinWorldSize},
           absl::StrFormat("The job also runs on %s of its %d ranks. A resize changes its results "
                           "by rounding.",
                           absl::StrJoin(sizes, " or "), full.world));
  if (!job.args().save().empty()) return;
  job.Warning({kMinWorldSize, "save"},
              "Without --save the job never grows, and shrinking starts it again. Add --save.");
}

}  // namespace

std::vector<Job> ShrinkJob(Job& job) {
  const v1::JobSpec& spec = job.spec();
  if (job.Named("preemptible") && spec.preemptible() && job.args().save().empty()) {
    job.Warning({"preemptible", "save"},
                "A job without --save would lose its steps, so it is never preempted. Add --save, "
                "or remove --preemptible.");
  }
  if (!spec.has_min_world_size() || spec.min_world_size() == spec.world_size()) return {};
  if (spec.min_world_size() > spec.world_size()) {
    job.Error({kMinWorldSize, "world-size"},
              absl::StrFormat("--%s %d is above --world-size %d. Lower it.", kMinWorldSize,
                              spec.min_world_size(), spec.world_size()));
  }
  if (!job.valid()) return {};
  std::vector<Job> smaller;
  for (int ranks = spec.world_size() / 2; ranks >= spec.min_world_size(); --ranks) {
    if (spec.world_size() % ranks != 0) continue;
    if (std::optional<Job> one = OnRanks(ranks, job)) smaller.push_back(*std::move(one));
  }
  ReportSizes(smaller, job);
  return smaller;
}

}  // namespace ballast::features
