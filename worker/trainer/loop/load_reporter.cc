#include "worker/trainer/loop/load_reporter.h"

#include <algorithm>
#include <string>

namespace ballast::trainer {
namespace {

constexpr int kDeadAfterSteps = 10;
constexpr double kSecondsBetweenLoads = 1;

std::vector<int> RankOfExpert(const placement::Placement& placement) {
  std::vector<int> ranks = placement.SlotOfExpert();
  for (int& slot : ranks) slot = placement.RankOfSlot(slot);
  return ranks;
}

void SetLoadFields(const StepResult& result, const std::vector<v1::LayerBalance>& balances,
                   v1::StepEvent& step) {
  double imbalance = 0;
  double static_imbalance = 0;
  for (const v1::LayerBalance& balance : balances) {
    imbalance += balance.imbalance();
    static_imbalance += balance.static_imbalance();
    step.set_tokens_dropped(step.tokens_dropped() + balance.tokens_dropped());
  }
  const auto layers = static_cast<double>(balances.size());
  step.set_expert_imbalance(layers > 0 ? imbalance / layers : 1);
  step.set_static_imbalance(layers > 0 ? static_imbalance / layers : 1);
  for (const LayerLoad& load : result.layers) {
    step.set_expert_seconds(step.expert_seconds() + load.busiest_seconds);
    step.mutable_rank_tokens()->resize(static_cast<int>(load.rank_tokens.size()), 0);
    for (int rank = 0; rank < step.rank_tokens_size(); ++rank) {
      step.set_rank_tokens(rank, step.rank_tokens(rank) + load.rank_tokens[rank]);
    }
  }
}

}  // namespace

v1::RankMemory ToProto(const MemoryUse& memory) {
  v1::RankMemory proto;
  proto.set_state_bytes(memory.state_bytes);
  proto.set_activation_bytes(memory.activation_bytes);
  proto.set_peak_rss_bytes(memory.peak_resident_bytes);
  proto.set_peak_gpu_bytes(memory.peak_gpu_bytes);
  return proto;
}

void LoadReporter::Report(const StepResult& result, bool is_last, v1::StepEvent& step) {
  std::vector<v1::LayerBalance> balances;
  if (grid_.rank == 0) {
    for (const LayerLoad& load : result.layers) balances.push_back(BalanceOf(load));
    SetLoadFields(result, balances, step);
    if (is_last || !since_loads_ || since_loads_->Seconds() >= kSecondsBetweenLoads) {
      SendLoads(result, balances, step.iteration());
      since_loads_.emplace();
    }
  }
  SendMetrics(result, balances, step.tokens());
}

v1::LayerBalance LoadReporter::BalanceOf(const LayerLoad& load) {
  const auto experts = static_cast<int>(load.expert_tokens.size());
  std::vector<int>& idle = idle_steps_.try_emplace(load.layer, experts).first->second;
  for (int expert = 0; expert < experts; ++expert) {
    idle[expert] = load.expert_tokens[expert] > 0 ? 0 : std::min(idle[expert] + 1, kDeadAfterSteps);
  }
  v1::LayerBalance balance;
  balance.set_imbalance(placement::PeakOverMean(
      std::vector<double>(load.rank_tokens.begin(), load.rank_tokens.end())));
  balance.set_static_imbalance(placement::Imbalance(
      load.expert_tokens, placement::Placement::InOrder(experts, grid_.expert_parallel)));
  balance.set_lower_bound(placement::LowerBound(load.expert_tokens, grid_.expert_parallel));
  balance.set_dead_experts(static_cast<int32_t>(std::ranges::count(idle, kDeadAfterSteps)));
  balance.set_replicas(static_cast<int32_t>(load.replicas));
  balance.set_tokens_dropped(load.dropped);
  return balance;
}

void LoadReporter::SendMetrics(const StepResult& result,
                               const std::vector<v1::LayerBalance>& balances,
                               int64_t step_tokens) const {
  v1::TrainerReport report;
  v1::RankLoad& local = *report.mutable_load();
  if (grid_.counts_samples()) local.set_tokens(step_tokens / grid_.data_parallel());
  *local.mutable_memory() = ToProto(result.memory.front());
  const PhaseClock::Seconds seconds = engine_.phases().Take();
  // The summary is the last phase, and no report follows it that could give its time.
  for (size_t phase = 0; phase < static_cast<size_t>(Phase::kSummary); ++phase) {
    (*local.mutable_phase_seconds())[std::string(kPhaseNames[phase])] = seconds[phase];
  }
  for (size_t i = 0; i < result.layers.size(); ++i) {
    const LayerLoad& load = result.layers[i];
    v1::RankLoad::Layer& layer = *local.add_layers();
    if (!balances.empty()) *layer.mutable_balance() = balances[i];
    layer.set_layer(load.layer);
    if (engine_.store().layout().HasLayer(load.layer)) layer.set_rank_tokens(load.received_tokens);
    local.set_expert_seconds(local.expert_seconds() + load.local_seconds);
    const std::vector<int> rank_of = RankOfExpert(engine_.placement(load.layer));
    const int64_t experts = std::ssize(rank_of);
    for (int64_t expert = experts * grid_.rank / grid_.world;
         expert < experts * (grid_.rank + 1) / grid_.world; ++expert) {
      layer.add_experts(static_cast<int32_t>(expert));
      layer.add_tokens(static_cast<int64_t>(load.expert_tokens[expert]));
      layer.add_ranks(rank_of[expert]);
    }
  }
  sink_.Send(report);
}

void LoadReporter::SendLoads(const StepResult& result,
                             const std::vector<v1::LayerBalance>& balances,
                             int64_t iteration) const {
  v1::TrainerReport report;
  v1::ExpertLoads& loads = *report.mutable_expert_loads();
  loads.set_iteration(iteration);
  for (const MemoryUse& memory : result.memory) *loads.add_ranks() = ToProto(memory);
  for (size_t i = 0; i < result.layers.size(); ++i) {
    const LayerLoad& load = result.layers[i];
    v1::ExpertLoads::Layer& layer = *loads.add_layers();
    layer.set_layer(load.layer);
    const std::vector<int>& idle = idle_steps_.at(load.layer);
    for (const double tokens : balancer_.TokensPerStep(load.layer)) {
      const bool dead = idle[layer.tokens_size()] == kDeadAfterSteps;
      if (dead) layer.add_dead_experts(layer.tokens_size());
      layer.add_tokens(dead ? 0 : static_cast<float>(tokens));
    }
    for (const int rank : RankOfExpert(engine_.placement(load.layer))) layer.add_ranks(rank);
    layer.mutable_rank_tokens()->Assign(load.rank_tokens.begin(), load.rank_tokens.end());
    *layer.mutable_balance() = balances[i];
  }
  sink_.Send(report);
}

}  // namespace ballast::trainer
