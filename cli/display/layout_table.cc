#include "cli/display/layout_table.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/display/output.h"
#include "common/text.h"

namespace ballast::cli {
namespace {

std::string RecomputeCell(const v1::RankedLayout& layout) {
  std::vector<std::string> parts;
  if (layout.recomputed_layers() > 0) parts.push_back(Plural(layout.recomputed_layers(), "layer"));
  if (layout.recomputed_activations() > 0) parts.emplace_back("act");
  return parts.empty() ? "-" : absl::StrJoin(parts, "+");
}

std::vector<std::string> LayoutRow(int place, const v1::RankedLayout& layout) {
  const v1::StepParts& parts = layout.seconds();
  const auto share = [&layout](double seconds) {
    return absl::StrFormat("%.0f%%", 100 * seconds / layout.step_seconds());
  };
  return {
      absl::StrCat(place),
      StepTimeText(layout.step_seconds()),
      FormatBytes(layout.peak_bytes()),
      absl::StrCat(layout.tensor_parallel(), layout.sequence_parallel() ? "+SP" : ""),
      absl::StrCat(layout.context_parallel()),
      absl::StrCat(layout.pipeline_parallel(),
                   layout.virtual_stages() > 1 ? absl::StrCat("x", layout.virtual_stages()) : ""),
      absl::StrCat(layout.expert_parallel()),
      absl::StrCat(layout.data_parallel()),
      absl::StrCat(layout.micro_batch_size()),
      layout.zero_stage() > 0 ? absl::StrCat(layout.zero_stage()) : "-",
      RecomputeCell(layout),
      share(parts.tensor_parallel() + parts.context_parallel() + parts.expert_parallel() +
            parts.pipeline_parallel() + parts.data_parallel()),
      share(parts.bubble())};
}

}  // namespace

void PrintLayouts(std::span<const v1::RankedLayout> layouts) {
  std::vector<std::vector<std::string>> rows = {{"", "STEP", "PEAK", "TP", "CP", "PP", "EP", "DP",
                                                 "MBS", "ZERO", "RECOMPUTE", "TRAFFIC", "BUBBLE"}};
  for (int place = 1; const v1::RankedLayout& layout : layouts)
    rows.push_back(LayoutRow(place++, layout));
  PrintTable(rows);
  PrintLine("\nThe flags to add to the job's own");
  for (int place = 1; const v1::RankedLayout& layout : layouts)
    PrintLine(absl::StrFormat("%-3d %s", place++, absl::StrJoin(layout.flags(), " ")));
}

std::string StepTimeText(double seconds) {
  if (seconds >= 100) return absl::StrFormat("%.0f s", seconds);
  return seconds >= 0.9995 ? absl::StrFormat("%.3g s", seconds)
                           : absl::StrFormat("%.3g ms", 1000 * seconds);
}

}  // namespace ballast::cli
