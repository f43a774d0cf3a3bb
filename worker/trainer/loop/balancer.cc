#include "worker/trainer/loop/balancer.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "common/system/stopwatch.h"
#include "placement/move_price.h"
#include "plan/read.h"
#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {

using placement::Placement;

Balancer::Balancer(const v1::Plan& plan, const distributed::Communicator& communicator,
                   Engine& engine)
    : communicator_(communicator),
      engine_(engine),
      last_iteration_(plan.args().train_iters()),
      placement_(FindPatch(plan, v1::Patch::kExpertPlacement)),
      report_(FindPatch(plan, v1::Patch::kLoadReport)),
      has_copies_(SpareSlotsOf(plan) > 0) {
  const layout::ModelShape shape = plan::ShapeOf(plan);
  for (const int layer : shape.ExpertLayers()) predicted_[layer].resize(shape.experts);
  const layout::RankGrid first = plan::GridOf(plan, 0);
  const std::vector<int> chunk_layers = LayoutOptionsOf(plan).chunk_layers;
  places_.resize(shape.layers);
  for (int stage = 0; stage < first.stages; ++stage) {
    const auto chunks = layout::ChunksOfStage(shape.layers, chunk_layers, first.stages, stage);
    for (int chunk = 0; std::cmp_less(chunk, chunks.size()); ++chunk) {
      for (int index = 0; index < chunks[chunk].layers.size(); ++index) {
        places_[chunks[chunk].layers.begin + index] = {first.PeerIn(stage), stage, chunk, index};
      }
    }
  }
}

void Balancer::Observe(const StepResult& step) {
  if (step.skipped) return;  // Non-finite scores route arbitrarily.
  for (const LayerLoad& load : step.layers) {
    placement::UpdatePrediction(load.expert_tokens, predicted_.at(load.layer));
  }
  placement::UpdatePrediction(std::array{1.0}, {&weight_, 1});
}

void Balancer::WriteTo(v1::CheckpointManifest& manifest) const {
  manifest.set_prediction_weight(weight_);
  for (const auto& [layer, predicted] : predicted_) {
    const std::vector<int>& experts = engine_.placement(layer).expert_in_slot;
    v1::CheckpointManifest::ExpertLayer& saved = *manifest.add_expert_layers();
    saved.set_layer(layer);
    saved.mutable_expert_in_slot()->Assign(experts.begin(), experts.end());
    saved.mutable_predicted_load()->Assign(predicted.begin(), predicted.end());
  }
}

void Balancer::ReadFrom(const v1::CheckpointManifest& manifest) {
  weight_ = manifest.prediction_weight();
  for (const v1::CheckpointManifest::ExpertLayer& saved : manifest.expert_layers()) {
    const auto own = predicted_.find(saved.layer());
    if (own == predicted_.end() || std::ssize(own->second) != saved.predicted_load_size()) continue;
    std::ranges::copy(saved.predicted_load(), own->second.begin());
  }
}

std::vector<double> Balancer::TokensPerStep(int layer) const {
  std::vector<double> tokens = predicted_.at(layer);
  for (double& count : tokens) count = weight_ > 0 ? count / weight_ : 0;
  return tokens;
}

placement::PlannerOptions Balancer::OptionsFor(int layer) const {
  const v1::ExpertPlacementPatch& patch = placement_->expert_placement();
  const std::vector<double> tokens = TokensPerStep(layer);
  // Weights and moments, whatever their form: no saving may change where an expert goes.
  constexpr double kBytesPerParameter = 12;
  const layout::RankGrid& grid = communicator_.grid();
  return {.move_price = placement::MovePrice(
              kBytesPerParameter / grid.expert_data_parallel(),
              std::accumulate(tokens.begin(), tokens.end(), 0.0) / grid.stage_ranks(),
              patch.interval_steps()),
          .min_variation_drop = patch.min_variation_drop(),
          // With copies, results depend on the placement, which other hosts must not change.
          .host_of_rank =
              has_copies_ ? std::vector<int>() : communicator_.ExpertHosts(places_[layer].stage)};
}

bool Balancer::PlanIsDue(int64_t iteration) const {
  return placement_ != nullptr && iteration < last_iteration_ &&
         iteration % placement_->expert_placement().interval_steps() == 0;
}

std::optional<v1::PlacementEvent> Balancer::Rebalance(int64_t iteration) {
  if (!PlanIsDue(iteration)) return std::nullopt;
  engine_.phases().Enter(Phase::kPlacement);
  const Stopwatch stopwatch;
  double before = 0;
  double after = 0;
  double bound = 0;
  int64_t moved = 0;
  std::vector<int64_t> bytes = {0};
  for (const auto& [layer, predicted] : predicted_) {
    const std::vector<double> loads = TokensPerStep(layer);
    const Placement current = engine_.placement(layer);
    const Placement planned = placement::PlanPlacement(loads, current, OptionsFor(layer));
    before += placement::Imbalance(loads, current);
    after += placement::Imbalance(loads, planned);
    bound += placement::LowerBound(loads, current.ranks);
    const int64_t moves = std::ssize(placement::MovesBetween(current, planned));
    moved += moves;
    if (communicator_.grid().rank == places_[layer].rank) {
      bytes.front() += moves * engine_.optimizer().LastingBytesOfExpert(layer);
    }
    if (planned != current) engine_.MoveExperts(layer, planned);
  }
  communicator_.world().AllReduce(bytes);
  const auto layers = static_cast<double>(predicted_.size());
  v1::PlacementEvent event;
  event.set_iteration(iteration);
  event.set_imbalance_before(before / layers);
  event.set_imbalance_after(after / layers);
  event.set_lower_bound(bound / layers);
  event.set_experts_moved(static_cast<int32_t>(moved));
  event.set_bytes(bytes.front() * communicator_.grid().expert_data_parallel());
  event.set_seconds(stopwatch.Seconds());
  return event;
}

std::vector<std::string> Balancer::ReportLines(int64_t iteration) const {
  if (report_ == nullptr) return {};
  const bool due = iteration % report_->load_report().interval_steps() == 0 ||
                   iteration == last_iteration_ || PlanIsDue(iteration);
  if (!due) return {};
  std::vector<std::string> lines;
  for (const auto& [layer, predicted] : predicted_) {
    const auto add = [&](std::string_view stage, const Placement& where) {
      lines.push_back(
          ExpertLoadLine(stage, iteration, places_[layer], placement::RankLoads(predicted, where)));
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
