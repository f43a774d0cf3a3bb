#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ballast/v1/balance.pb.h"
#include "cli/commands/commands.h"
#include "cli/display/balance_report.h"
#include "cli/display/output.h"
#include "common/system/stopwatch.h"
#include "common/text.h"
#include "formats/reports/load_trace.h"
#include "placement/layer_planner.h"

namespace ballast::cli {
namespace {

using placement::LayerPlanner;

// The most slots in one layer, for experts and their replicas. It bounds the time that a plan
// takes.
constexpr int kMaxSlotsPerLayer = 2 * formats::kMaxTraceExperts;

absl::Status CheckRanksAndSpareSlots(const v1::BalanceSettings& settings, int experts) {
  const int ranks = settings.ranks();
  if (experts % ranks != 0) {
    std::vector<int> divisors;
    for (int divisor = 1; divisor <= experts; ++divisor) {
      if (experts % divisor == 0) divisors.push_back(divisor);
    }
    return absl::InvalidArgumentError(
        absl::StrFormat("--ranks %d does not divide the trace's %s. Make it one of %s.", ranks,
                        Plural(experts, "expert"), absl::StrJoin(divisors, ", ")));
  }
  const int most_slots = std::min(experts, kMaxSlotsPerLayer / ranks);
  if (experts / ranks + settings.spare_slots() <= most_slots) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "--spare-slots %d is too many for %s on %s: %s. Make it %d or less.", settings.spare_slots(),
      Plural(experts, "expert"), Plural(ranks, "rank"),
      most_slots == experts
          ? "a rank would hold an expert twice"
          : absl::StrFormat("a layer may have %s slots", FormatCount(kMaxSlotsPerLayer)),
      most_slots - experts / ranks));
}

placement::LayerPlannerOptions PlannerOptionsFrom(const v1::BalanceSettings& settings) {
  placement::LayerPlannerOptions options{
      .ranks = settings.ranks(),
      .spare_slots = settings.spare_slots(),
      .planner = {.min_variation_drop = settings.min_variation_drop(),
                  .match_greedy = !settings.has_move_price()},
      .ignore_noise = !settings.exact_loads()};
  if (settings.has_move_price()) options.planner.move_price = settings.move_price();
  for (int rank = 0; settings.has_ranks_per_host() && rank < settings.ranks(); ++rank) {
    options.planner.host_of_rank.push_back(rank / settings.ranks_per_host());
  }
  return options;
}

BalancedStep PlanStep(const formats::LoadTrace& trace, size_t index,
                      const v1::BalanceSettings& settings, std::span<LayerPlanner> layers) {
  const auto in_order = placement::Placement::InOrder(trace.experts, settings.ranks());
  BalancedStep step{.step = trace.steps[index]};
  double stale = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const placement::Loads loads = trace.LoadsAt(index, layer);
    step.in_order += placement::Imbalance(loads, in_order);
    stale += layers[layer].ImbalanceUnder(loads);

    const Stopwatch stopwatch;
    step.experts_moved += layers[layer].Plan(loads);
    step.seconds += stopwatch.Seconds();

    const double planned = layers[layer].ImbalanceUnder(loads);
    // One spare slot is enough to spread any one expert over all ranks.
    const double bound =
        settings.spare_slots() > 0 ? 1 : placement::LowerBound(loads, settings.ranks());
    step.planned += planned;
    step.lower_bound += std::min(bound, planned);  // Rounding must not put a plan under its bound.
  }
  const auto count = static_cast<double>(layers.size());
  step.in_order /= count;
  step.planned /= count;
  step.lower_bound /= count;
  if (index > 0) step.stale = stale / count;
  return step;
}

absl::StatusOr<ExitStatus> RunBalance(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::BalanceSettings>();
  if (!settings.has_ranks()) {
    return absl::InvalidArgumentError(
        "`ballast balance` needs the number of expert-parallel ranks. Add --ranks N.");
  }
  ABSL_ASSIGN_OR_RETURN(const formats::LoadTrace trace,
                        formats::ReadLoadTrace(invocation.operands.front()));
  if (!trace.ignored_columns.empty()) {
    PrintErrorLine("note: ignoring the columns that name no expert: " +
                   Quoted(absl::StrJoin(trace.ignored_columns, ", ")));
  }
  ABSL_RETURN_IF_ERROR(CheckRanksAndSpareSlots(settings, trace.experts));

  std::vector layers(trace.layers.size(),
                     LayerPlanner(trace.experts, PlannerOptionsFrom(settings)));
  std::vector<BalancedStep> steps;
  for (size_t index = 0; index < trace.steps.size() && !OutputIsBroken(); ++index) {
    steps.push_back(PlanStep(trace, index, settings, layers));
    if (invocation.json()) PrintStepJson(steps.back(), layers);
  }
  if (!invocation.json()) PrintBalanceTable(trace, settings.ranks(), settings.spare_slots(), steps);
  return OutputIsBroken() ? kFailed : kDone;
}

}  // namespace

Command BalanceCommand() {
  return {
      .name = "balance",
      .summary = "Plans expert placements for a trace of loads.",
      .example = "loads.csv --ranks 8",
      .operand = Operand::kPath,
      .path = {"LOADS.csv", "a file with the columns step,layer,e0,e1,... or - for standard input"},
      .options = {v1::BalanceSettings::descriptor()},
      .run = RunBalance};
}

}  // namespace ballast::cli
