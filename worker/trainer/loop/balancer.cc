#include "worker/trainer/loop/balancer.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "common/system/stopwatch.h"
#include "placement/move_price.h"
#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {

using placement::Placement;

Balancer::Balancer(const JobConfig& job, const distributed::Communicator& communicator,
                   Engine& engine)
    : job_(job), communicator_(communicator), engine_(engine) {
  const layout::ModelShape& shape = job.engine.model.shape;
  for (const int layer : shape.MoeLayers()) predicted_[layer].resize(shape.experts);
  const layout::RankGrid& first = job.grid;
  const std::vector<int>& chunk_layers = job.engine.layout.chunk_layers;
  places_.resize(shape.layers);
  for (int stage = 0; stage < first.stages; ++stage) {
    const auto chunks = layout::ChunksOfStage(shape.layers, chunk_layers, first.stages, stage);
    for (int chunk = 0; std::cmp_less(chunk, chunks.size()); ++chunk) {
      for (int index = 0; index < chunks[chunk].layers.size(); ++index) {
        places_[chunks[chunk].layers.begin + index] = {first.PipelinePeer(stage), stage, chunk,
                                                       index};
      }
    }
  }
}

void Balancer::Observe(const StepResult& step) {
  if (step.skipped) return;  // Non-finite scores route arbitrarily.
  for (const LayerLoad& load : step.layers) {
    placement::UpdatePrediction(load.expert_tokens, predicted_.at(load.layer));
  }
  placement::UpdatePrediction(std::array{1.0}, {&bias_correction_, 1});
}

void Balancer::WriteTo(v1::CheckpointManifest& manifest) const {
  manifest.set_prediction_weight(bias_correction_);
  for (const auto& [layer, predicted] : predicted_) {
    const std::vector<int>& experts = engine_.placement(layer).expert_in_slot;
    v1::CheckpointManifest::ExpertLayer& saved = *manifest.add_expert_layers();
    saved.set_layer(layer);
    saved.mutable_expert_in_slot()->Assign(experts.begin(), experts.end());
    saved.mutable_predicted_load()->Assign(predicted.begin(), predicted.end());
  }
}

void Balancer::ReadFrom(const v1::CheckpointManifest& manifest) {
  bias_correction_ = manifest.prediction_weight();
  for (const v1::CheckpointManifest::ExpertLayer& saved : manifest.expert_layers()) {
    const auto own = predicted_.find(saved.layer());
    if (own == predicted_.end() || std::ssize(own->second) != saved.predicted_load_size()) continue;
    std::ranges::copy(saved.predicted_load(), own->second.begin());
  }
}

std::vector<double> Balancer::TokensPerStep(int layer) const {
  std::vector<double> tokens = predicted_.at(layer);
  for (double& count : tokens) count = bias_correction_ > 0 ? count / bias_correction_ : 0;
  return tokens;
}

placement::PlannerOptions Balancer::OptionsFor(int layer) const {
  const std::vector<double> tokens = TokensPerStep(layer);
  // This is the size of fp32 weights and moments. The real size is not used, because no
  // memory-saving option may change where an expert goes.
  constexpr double kBytesPerParameter = 12;
  const layout::RankGrid& grid = communicator_.grid();
  return {.move_price = placement::MovePrice(
              kBytesPerParameter / grid.expert_data_parallel(),
              std::accumulate(tokens.begin(), tokens.end(), 0.0) / grid.stage_ranks(),
              job_.placement.interval),
          .min_variation_drop = job_.placement.min_variation_drop,
          // With expert replicas the results depend on the placement, so it must not depend on
          // the hosts, which a restart may change.
          .host_of_rank = job_.engine.model.spare_slots > 0
                              ? std::vector<int>()
                              : communicator_.ExpertHosts(places_[layer].stage)};
}

bool Balancer::PlanIsDue(int64_t iteration) const {
  const int interval = job_.placement.interval;
  return interval > 0 && iteration < job_.loop.train_iters && iteration % interval == 0;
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
      bytes.front() += moves * engine_.BytesOfExpert(layer);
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
  const int64_t interval = job_.reports.expert_load_interval;
  if (interval == 0) return {};
  const bool due =
      iteration % interval == 0 || iteration == job_.loop.train_iters || PlanIsDue(iteration);
  if (!due) return {};
  std::vector<std::string> lines;
  for (const auto& [layer, predicted] : predicted_) {
    const auto add = [&](std::string_view when, const Placement& where) {
      lines.push_back(
          ExpertLoadLine(when, iteration, places_[layer], placement::RankLoads(predicted, where)));
    };
    const Placement& current = engine_.placement(layer);
    if (job_.placement.interval == 0) {
      add("", current);
    } else {
      add("before expert placement", Placement::InOrder(current.slots(), current.ranks));
      add("after expert placement", current);
    }
  }
  return lines;
}

}  // namespace ballast::trainer
