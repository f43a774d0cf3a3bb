#include "worker/trainer/balancer.h"

#include <utility>

#include "common/plan_layout.h"
#include "placement/planner.h"
#include "worker/trainer/log_lines.h"
#include "worker/trainer/stopwatch.h"

namespace ballast::trainer {

using placement::Placement;

Balancer::Balancer(const v1::Plan& plan, Engine& engine)
    : engine_(engine),
      last_iteration_(plan.args().train_iters()),
      placement_(FindPatch(plan, v1::Patch::kExpertPlacement)),
      report_(FindPatch(plan, v1::Patch::kLoadReport)) {
  const layout::ModelShape shape = ShapeOf(plan);
  if (shape.has_experts()) predicted_.assign(shape.layers, std::vector<double>(shape.experts));
}

void Balancer::Observe(const StepResult& step) {
  if (step.skipped) return;  // Non-finite scores route arbitrarily.
  for (size_t layer = 0; layer < predicted_.size(); ++layer) {
    placement::UpdatePrediction(step.expert_tokens[layer], predicted_[layer]);
  }
}

bool Balancer::PlanIsDue(int64_t iteration) const {
  return placement_ != nullptr && iteration < last_iteration_ &&
         iteration % placement_->expert_placement().interval_steps() == 0;
}

std::optional<v1::PlacementEvent> Balancer::Rebalance(int64_t iteration) {
  if (!PlanIsDue(iteration)) return std::nullopt;
  const Stopwatch stopwatch;
  const placement::PlannerOptions options{.min_variation_drop =
                                              placement_->expert_placement().min_variation_drop()};
  double before = 0;
  double after = 0;
  double bound = 0;
  size_t moved = 0;
  for (int layer = 0; std::cmp_less(layer, predicted_.size()); ++layer) {
    const placement::Loads loads = predicted_[layer];
    const Placement current = engine_.placement(layer);
    const Placement planned = placement::PlanPlacement(loads, current, options);
    before += placement::Imbalance(loads, current);
    after += placement::Imbalance(loads, planned);
    bound += placement::LowerBound(loads, current.ranks);
    moved += placement::MovesBetween(current, planned).size();
    if (planned != current) engine_.MoveExperts(layer, planned);
  }
  const auto layers = static_cast<double>(predicted_.size());
  v1::PlacementEvent event;
  event.set_iteration(iteration);
  event.set_imbalance_before(before / layers);
  event.set_imbalance_after(after / layers);
  event.set_lower_bound(bound / layers);
  event.set_experts_moved(static_cast<int32_t>(moved));
  event.set_seconds(stopwatch.Seconds());
  return event;
}

std::vector<std::string> Balancer::ReportLines(int64_t iteration) const {
  if (report_ == nullptr) return {};
  const bool due = iteration % report_->load_report().interval_steps() == 0 ||
                   iteration == last_iteration_ || PlanIsDue(iteration);
  std::vector<std::string> lines;
  for (int layer = 0; due && std::cmp_less(layer, predicted_.size()); ++layer) {
    const auto add = [&](std::string_view stage, const Placement& where) {
      lines.push_back(
          ExpertLoadLine(stage, iteration, layer, placement::RankLoads(predicted_[layer], where)));
    };
    const Placement& current = engine_.placement(layer);
    if (placement_ == nullptr) {
      add("", current);
    } else {
      add("before expert placement", Placement::InOrder(current.slots(), current.ranks));
      add("after expert placement", current);
    }
  }
  return lines;
}

}  // namespace ballast::trainer
