#include "features/rank_layouts.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "features/layouts/describe.h"
#include "features/layouts/rates.h"
#include "features/layouts/search.h"
#include "features/memory/estimate.h"
#include "features/open_job.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

// In the units of `layouts::Search`.
constexpr int64_t kAdviceWork = 1'000'000;
constexpr int64_t kSearchWork = 4'000'000;
constexpr int64_t kWorkPerListing = 100'000;

layouts::SearchInput SearchInputOf(const OpenJob& open, const v1::Facts& facts,
                                   const LayoutRequest& request) {
  layouts::SearchInput input{.space = open.space(),
                             .job = plan::JobConfigOf(open.example().plan),
                             .facts = WithJobsThreads(open.example().spec, facts),
                             .on_gpu = request.limit.on_gpu};
  input.rates = layouts::AssumeRates(request.rates, input.job, input.facts, input.on_gpu);
  input.space.overlap_pays = input.rates.comm_overlap() > 0;
  input.resolve = [&open, &facts](const layouts::Layout& layout) {
    const Resolution job = ResolveWithoutMemory(open.SpecFor(layout), facts);
    return job.valid ? std::optional(plan::JobConfigOf(job.plan)) : std::nullopt;
  };
  return input;
}

// Keeps a list varied: it has few layouts of one TP, CP, PP and EP, and no two that differ only in
// how many layers each stage has, or in a sharding that finds little to shard.
class Variety {
 public:
  Variety(const layouts::SearchSpace& space, int variants) : space_(space), variants_(variants) {}

  bool Wants(const layouts::Layout& layout) {
    const std::set<Variant>& listed = listed_[SizesOf(layout)];
    return std::ssize(listed) < variants_ && !listed.contains(VariantOf(layout));
  }
  void Add(const layouts::Layout& layout) { listed_[SizesOf(layout)].insert(VariantOf(layout)); }

 private:
  using Variant = std::tuple<bool, int, int, layouts::Sharding>;

  static std::array<int, 4> SizesOf(const layouts::Layout& layout) {
    return {layout.tensor_parallel, layout.context_parallel, layout.split->stages,
            layout.expert_parallel};
  }
  Variant VariantOf(const layouts::Layout& layout) const {
    return {layout.sequence_parallel, layout.split->chunks, layout.micro_batch_size,
            HasReplicas(space_, layout) ? layout.sharding : layouts::Sharding::kNone};
  }

  const layouts::SearchSpace& space_;
  int variants_;
  std::map<std::array<int, 4>, std::set<Variant>> listed_;
};

// Returns a sentence for each set of flags, outside the search, that lowers the job's `peak`.
std::string FurtherSavings(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit,
                           int64_t peak) {
  const std::pair<layouts::FlagChanges, const char*> options[] = {
      {{.set = {{"optimizer-cpu-offload", ""}}}, "with the same results"},
      {{.set = {{"bf16", ""}}}, "and changes the results"},
      {{.set = {{"quant-states", "fp8"}, {"grad-reduce-in-bf16", ""}}}, "and changes the results"},
  };
  std::string text;
  for (const auto& [flags, effect] : options) {
    const Resolution job = ResolveWithoutMemory(flags.AppliedTo(spec), facts);
    if (!job.valid) continue;
    const int64_t lower = layouts::PeakBytes(plan::JobConfigOf(job.plan), facts, limit.on_gpu);
    if (lower >= peak - peak / 100) continue;
    absl::StrAppendFormat(&text, " Adding %s lowers it to %s, %s.",
                          absl::StrJoin(flags.Words(), " "), FormatBytes(lower), effect);
  }
  return text;
}

std::string WhyNoneFits(const OpenJob& open, const v1::Facts& facts, MemoryLimit limit,
                        const std::optional<layouts::Layout>& smallest) {
  const std::string start =
      absl::StrFormat("Found no layout of %s that fits in %s a rank.",
                      Plural(open.space().world, "rank"), FormatBytes(limit.bytes));
  if (!smallest) {
    return absl::StrCat(start,
                        " The job is too large to search, so give it more ranks, or name a "
                        "layout and check that with `ballast validate`.");
  }
  const v1::JobSpec spec = open.SpecFor(*smallest);
  const Resolution job = ResolveWithoutMemory(spec, facts);
  if (!job.valid) return absl::StrCat(start, " ", job.Errors());
  const v1::MemoryEstimate memory = EstimateMemory(job.plan, facts, limit.on_gpu);
  return absl::StrFormat(
      "%s The smallest peak found is %s, with %s. Of that, %s is weights, gradients and optimizer "
      "state, which a higher --world-size lowers, and %s is activations, which a lower "
      "--seq-length does.%s",
      start, FormatBytes(memory.peak_bytes()), absl::StrJoin(open.FlagsFor(*smallest).Words(), " "),
      FormatBytes(memory.state_bytes()), FormatBytes(memory.activation_bytes()),
      FurtherSavings(spec, facts, limit, memory.peak_bytes()));
}

}  // namespace

Ranking RankLayouts(const v1::JobSpec& spec, const v1::Facts& facts, const LayoutRequest& request) {
  const OpenJob open(spec, facts, {request.search.keep().begin(), request.search.keep().end()});
  Ranking ranking{.job = open.example(), .micro_batch_decides = open.micro_batch_decides()};
  if (!ranking.job.valid || ranking.job.plan.parameters() == 0) return ranking;
  const layouts::SearchInput input = SearchInputOf(open, facts, request);
  ranking.rates = input.rates;

  const int top = request.is_advice ? 1 : request.search.top();
  Variety variety(input.space, request.search.variants());
  const auto list = [&](const layouts::Layout& layout) {
    const Resolution job = ResolveWithoutMemory(open.SpecFor(layout), facts);
    if (!job.valid) return true;
    v1::RankedLayout ranked =
        layouts::DescribeLayout(job.plan, input.facts, input.rates, input.on_gpu);
    if (ranked.peak_bytes() > request.limit.bytes) return true;
    for (std::string& word : open.FlagsFor(layout).Words()) ranked.add_flags(std::move(word));
    ranking.layouts.push_back(std::move(ranked));
    variety.Add(layout);
    return std::ssize(ranking.layouts) < top;
  };
  const int64_t work = request.is_advice ? kAdviceWork : kSearchWork;
  layouts::Search search(input, work + top * kWorkPerListing);
  search.ForEachThatFits(
      request.limit.bytes, [&variety](const auto& layout) { return variety.Wants(layout); }, list);
  std::ranges::stable_sort(ranking.layouts, {}, &v1::RankedLayout::step_seconds);
  if (ranking.layouts.empty() && !(request.is_advice && search.is_complete())) {
    const std::optional<layouts::Layout> smallest = search.Smallest(work / 2);
    // It may fit after all, if the search ran out of work before it came that far.
    if (smallest) list(*smallest);
    if (ranking.layouts.empty() && !request.is_advice)
      ranking.why_none_fits = WhyNoneFits(open, input.facts, request.limit, smallest);
  }
  ranking.is_complete = search.is_complete();
  return ranking;
}

}  // namespace ballast::features
