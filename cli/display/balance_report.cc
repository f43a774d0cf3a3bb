#include "cli/display/balance_report.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/display/output.h"
#include "common/text.h"

namespace ballast::cli {
namespace {

// If the best possible imbalance is above this, the report suggests expert replicas.
constexpr double kNotableBound = 1.05;

std::string PlacementJson(const placement::Placement& placement) {
  std::string json = "[";
  for (int rank = 0; rank < placement.ranks; ++rank) {
    absl::StrAppend(&json, rank > 0 ? ",[" : "[", absl::StrJoin(placement.ExpertsOn(rank), ","),
                    "]");
  }
  return json + "]";
}

double MeanOf(std::span<const BalancedStep> steps, double BalancedStep::* figure) {
  double sum = 0;
  for (const BalancedStep& step : steps) sum += step.*figure;
  return sum / static_cast<double>(steps.size());
}

// Averages the imbalances over the steps, and sums the experts moved.
BalancedStep Overall(std::span<const BalancedStep> steps) {
  BalancedStep all{.in_order = MeanOf(steps, &BalancedStep::in_order),
                   .planned = MeanOf(steps, &BalancedStep::planned),
                   .lower_bound = MeanOf(steps, &BalancedStep::lower_bound)};
  for (const BalancedStep& step : steps) {
    all.experts_moved += step.experts_moved;
    if (!step.stale) continue;
    all.stale = all.stale.value_or(0) + *step.stale / static_cast<double>(steps.size() - 1);
  }
  return all;
}

std::vector<std::string> BalanceRow(const std::string& label, const BalancedStep& step,
                                    size_t experts) {
  const auto figure = [](double imbalance) { return absl::StrFormat("%.3f", imbalance); };
  const double share = static_cast<double>(step.experts_moved) / static_cast<double>(experts);
  return {label,
          figure(step.in_order),
          figure(step.planned),
          figure(step.lower_bound),
          absl::StrFormat("%.1f%%", 100 * share),
          step.stale ? figure(*step.stale) : "-"};
}

}  // namespace

// This JSON is formatted by hand, because protobuf's has no nested arrays and quotes 64-bit
// integers.
void PrintStepJson(const BalancedStep& step, std::span<const placement::LayerPlanner> layers) {
  const std::string placements =
      absl::StrJoin(layers, ",", [](std::string* out, const placement::LayerPlanner& layer) {
        *out += PlacementJson(layer.placement());
      });
  PrintLine(absl::StrFormat(R"({"step":%d,"placement":[%s],"imbalance":%.17g,"lower_bound":%.17g,)"
                            R"("experts_moved":%d,"seconds":%.9f})",
                            step.step, placements, step.planned, step.lower_bound,
                            step.experts_moved, step.seconds));
}

void PrintBalanceTable(const formats::LoadTrace& trace, int ranks, int spare_slots,
                       std::span<const BalancedStep> steps) {
  PrintLine(absl::StrCat(
      Plural(std::ssize(trace.layers), "layer"), " of ", Plural(trace.experts, "expert"), " on ",
      Plural(ranks, "rank"),
      spare_slots > 0 ? absl::StrCat(" with ", Plural(spare_slots, "spare slot"), " each") : "",
      ". Imbalance is the busiest rank's load over the mean.\n"));
  const size_t experts = trace.layers.size() * trace.experts;
  std::vector<std::vector<std::string>> rows = {
      {"STEP", "STATIC", "PLANNED", "BEST POSSIBLE", "MOVED", "PREVIOUS PLAN"}};
  for (const BalancedStep& step : steps)
    rows.push_back(BalanceRow(absl::StrCat(step.step), step, experts));
  const BalancedStep all = Overall(steps);
  rows.push_back(BalanceRow("mean", all, experts * steps.size()));
  PrintTable(rows);

  if (all.stale && *all.stale > MeanOf(steps.subspan(1), &BalancedStep::in_order)) {
    PrintLine("\nA plan that is one step old does worse than none: the load changes too fast.");
  }
  if (all.lower_bound > kNotableBound) {
    PrintLine("\nHot experts limit what moving can do. --spare-slots 1 lets them be replicated.");
  }
}

}  // namespace ballast::cli
