#include "features/memory_advice.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "features/rank_layouts.h"
#include "protocol/diagnostic.h"

namespace ballast::features {
namespace {

// Flags that go together, each with its value; a switch has none.
using Remedy = std::vector<std::pair<std::string, std::string>>;

Remedy FullRecompute(int count) {
  return {{"recompute-granularity", "full"},
          {"recompute-method", "block"},
          {"recompute-num-layers", absl::StrCat(count)}};
}

const char* MemoryName(MemoryLimit limit) { return limit.on_gpu ? "GPU memory" : "memory"; }

// Searches for the fewest lossless flags that bring a job's peak within a limit.
class Advisor {
 public:
  Advisor(const v1::JobSpec& spec, const v1::Facts& facts, const v1::Plan& plan, MemoryLimit limit)
      : spec_(spec), facts_(facts), limit_(limit), peak_(limit.EstimateIn(plan).peak_bytes()) {
    spec_.clear_min_world_size();  // Only the full size is advised on.
    // The remedies that cost no time are tried first.
    for (const char* flag :
         {"use-distributed-optimizer", "reuse-fp32-param", "recompute-activation-function"}) {
      Try({{flag, ""}});
    }
    const int layers = plan.args().num_layers();
    if (Try(FullRecompute(layers)) && fits()) RecomputeFewestLayers(layers);
    if (fits()) DropSpareRemedies();
  }

  bool fits() const { return peak_ <= limit_.bytes; }
  int64_t peak() const { return peak_; }
  const std::vector<Remedy>& remedies() const { return remedies_; }

 private:
  // Returns nothing if the job is invalid with these remedies.
  std::optional<int64_t> PeakWith(const std::vector<Remedy>& remedies) const {
    v1::JobSpec spec = spec_;
    for (const auto& [flag, value] : remedies | std::views::join) {
      (*spec.mutable_extra_args())[flag] = value;
    }
    const Resolution changed = Resolve(spec, facts_);
    return changed.valid ? std::optional(limit_.EstimateIn(changed.plan).peak_bytes())
                         : std::nullopt;
  }

  // Takes these remedies instead of the present ones, if the peak is then at most `bound`.
  bool Adopt(std::vector<Remedy> remedies, int64_t bound) {
    const std::optional<int64_t> peak = PeakWith(remedies);
    if (!peak || *peak > bound) return false;
    remedies_ = std::move(remedies);
    peak_ = *peak;
    return true;
  }

  bool Try(Remedy remedy) {
    std::vector<Remedy> more = remedies_;
    more.push_back(std::move(remedy));
    return !fits() && Adopt(std::move(more), peak_ - 1);
  }

  void RecomputeFewestLayers(int enough) {
    for (int too_few = 0; enough - too_few > 1;) {
      const int middle = (too_few + enough) / 2;
      std::vector<Remedy> fewer = remedies_;
      fewer.back() = FullRecompute(middle);
      (Adopt(std::move(fewer), limit_.bytes) ? enough : too_few) = middle;
    }
  }

  void DropSpareRemedies() {
    for (int64_t i = std::ssize(remedies_) - 2; i >= 0; --i) {
      std::vector<Remedy> fewer = remedies_;
      fewer.erase(fewer.begin() + i);
      Adopt(std::move(fewer), limit_.bytes);
    }
  }

  // The job as its user wrote it, because a default that is filled in would count as given.
  v1::JobSpec spec_;
  const v1::Facts& facts_;
  MemoryLimit limit_;
  int64_t peak_;
  std::vector<Remedy> remedies_;
};

// Returns the end of a sentence with the flags that `ballast plan` lists first, or an empty string
// if no layout fits.
std::string FastestLayout(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit) {
  const Ranking ranking = RankLayouts(spec, facts, {.limit = limit, .is_advice = true});
  if (ranking.layouts.empty()) return "";
  const v1::RankedLayout& best = ranking.layouts.front();
  return absl::StrFormat(
      "the fastest layout found for %s, which needs %s and changes the results only by rounding: "
      "%s.",
      Plural(ranking.job.plan.world_size(), "rank"), FormatBytes(best.peak_bytes()),
      absl::StrJoin(best.flags(), " "));
}

}  // namespace

v1::Diagnostic ExplainShortfall(const v1::JobSpec& spec, const v1::Facts& facts,
                                MemoryLimit limit) {
  const v1::Plan plan = Resolve(spec, facts).plan;
  const Advisor advisor(spec, facts, plan, limit);
  FlagNames names = {"memory-per-rank"};
  std::string flags;
  for (const auto& [flag, value] : advisor.remedies() | std::views::join) {
    names.push_back(flag);
    absl::StrAppend(&flags, " --", flag, value.empty() ? "" : " ", value);
  }

  const int64_t peak = limit.EstimateIn(plan).peak_bytes();
  std::string message = absl::StrFormat(
      "The job does not fit in %s: a rank needs %s and has %s, which is %s too little. ",
      MemoryName(limit), FormatBytes(peak), FormatBytes(limit.bytes),
      FormatBytes(peak - limit.bytes));
  const std::string layout = FastestLayout(spec, facts, limit);
  if (advisor.fits()) {
    if (!layout.empty())
      absl::StrAppend(&message, "Take ", layout, " Or keep the job's own layout. ");
    absl::StrAppendFormat(&message, "It fits in %s, with the same results, if you add%s.",
                          FormatBytes(advisor.peak()), flags);
  } else {
    absl::StrAppend(&message,
                    flags.empty() ? "No lossless flag lowers that."
                                  : absl::StrFormat("Lossless flags lower that only to %s:%s.",
                                                    FormatBytes(advisor.peak()), flags),
                    " Use more ranks, a smaller micro-batch, or the lossy options for the "
                    "optimizer's state.",
                    layout.empty() ? "" : " Or take ", layout);
  }
  return MakeDiagnostic(v1::Diagnostic::ERROR, names, message);
}

v1::Diagnostic WarnOfWorstCase(const v1::MemoryEstimate& memory, MemoryLimit limit) {
  return MakeDiagnostic(
      v1::Diagnostic::WARNING, {"memory-per-rank"},
      absl::StrFormat(
          "The job fits in %s of %s per rank, but needs up to %s if its router collapses onto one "
          "rank. A --moe-aux-loss-coeff and --enable-expert-placement guard against that.",
          FormatBytes(limit.bytes), MemoryName(limit),
          FormatBytes(memory.worst_case_peak_bytes())));
}

Resolution ResolveWithin(const v1::JobSpec& spec, const v1::Facts& facts, MemoryLimit limit) {
  Resolution job = Resolve(spec, facts);
  const v1::MemoryEstimate& memory = limit.EstimateIn(job.plan);
  if (!job.valid || memory.worst_case_peak_bytes() <= limit.bytes) return job;
  const bool fits = memory.peak_bytes() <= limit.bytes;
  job.diagnostics.insert(job.diagnostics.begin(), fits ? WarnOfWorstCase(memory, limit)
                                                       : ExplainShortfall(spec, facts, limit));
  job.valid = fits;
  return job;
}

}  // namespace ballast::features
