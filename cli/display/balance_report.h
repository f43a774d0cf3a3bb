#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "formats/reports/load_trace.h"
#include "placement/layer_planner.h"

namespace ballast::cli {

// One step of `ballast balance`. Imbalances are means over the layers.
struct BalancedStep {
  int64_t step = 0;
  double in_order = 0;          // The imbalance if the experts never moved.
  std::optional<double> stale;  // The imbalance under the previous step's placement.
  double planned = 0;           // The imbalance under the placement planned for this step.
  double lower_bound = 0;       // No placement has a lower imbalance.
  int64_t experts_moved = 0;
  double seconds = 0;  // The time that planning took.
};

void PrintStepJson(const BalancedStep& step, std::span<const placement::LayerPlanner> layers);

// Prints a row for each step, their means, and what the figures suggest.
void PrintBalanceTable(const formats::LoadTrace& trace, int ranks, int spare_slots,
                       std::span<const BalancedStep> steps);

}  // namespace ballast::cli
