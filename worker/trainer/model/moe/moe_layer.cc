#include "worker/trainer/model/moe/moe_layer.h"

#include <ATen/TensorOperators.h>

#include <numeric>
#include <utility>

#include "layout/tensors.h"
#include "placement/sharing.h"
#include "worker/trainer/kernels/combine.h"

namespace ballast::model {
namespace {

void CountTokens(const DispatchPlan& plan, MoeLayerStats& stats) {
  const std::vector<int64_t>& first_row = plan.permutation.first_row;
  for (size_t expert = 0; expert < stats.sent.size(); ++expert) {
    stats.sent[expert] += first_row[expert + 1] - first_row[expert];
  }
  stats.dropped += plan.permutation.token_of.numel() - first_row.back();
  for (const std::vector<int64_t>& by_source : plan.receive_counts) {
    stats.received += std::accumulate(by_source.begin(), by_source.end(), int64_t{0});
  }
}

}  // namespace

MoeLayer::MoeLayer(const params::ParameterStore& store, const ModelConfig& config, int layer,
                   const distributed::ProcessGroup& expert_group,
                   distributed::TensorParallelGroup tensor_group)
    : layer_(layer),
      router_(store, config, layer, tensor_group),
      dispatcher_(expert_group, config.shape.experts) {
  for (int slot = 0; slot < store.local_experts() + config.spare_slots; ++slot) {
    slots_.emplace_back(store, layout::SlotName(layer, slot), config, layer);
  }
  if (config.spare_slots > 0) {
    replicas_ = std::make_unique<ExpertReplicas>(store, layer, config.spare_slots, expert_group);
  }
  const std::string name = layout::LayerName(layer);
  if (config.shape.shared_ffn > 0)
    shared_expert_.emplace(store, name + ".shared_expert", config, layer, tensor_group);
  if (config.shape.shared_gate) shared_gate_.emplace(store, name + ".shared_expert_gate");
}

at::Tensor MoeLayer::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const Routing routing = router_.Forward(hidden, context);
  const std::shared_ptr<DispatchState> state = PrepareDispatch(routing.experts, context);
  Tensors by_slot = Dispatch(hidden, state);
  state->expert_timer = {};
  // An expert without tokens runs too, so that all ranks all-gather weights and reduce gradients
  // in the same order.
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    by_slot[slot] = slots_[slot].Forward(by_slot[slot]);
  }
  state->RecordExpertTime();
  at::Tensor routed = Combine(std::move(by_slot), routing.weights, state);
  return shared_expert_ ? routed + SharedExpert(hidden) : routed;
}

void MoeLayer::DispatchState::RecordExpertTime() const {
  if (stats != nullptr) stats->seconds += expert_timer.Seconds();
}

std::shared_ptr<MoeLayer::DispatchState> MoeLayer::PrepareDispatch(
    const at::Tensor& choices, const ForwardContext& context) const {
  TokenPermutation permutation = dispatcher_.Permute(choices);
  const bool uses_replicas = replicas_ != nullptr && context.training;
  if (uses_replicas && context.starts_step && !context.is_recompute) {
    replicas_->Replicate(permutation.totals, dispatcher_.placement());
  }
  const placement::ReplicaMap none;
  const placement::ReplicaMap& replicas = uses_replicas ? replicas_->replica_map() : none;
  auto state = std::make_shared<DispatchState>(
      dispatcher_.PlanDispatch(std::move(permutation), replicas),
      context.moe_stats != nullptr ? &context.moe_stats->at(layer_) : nullptr,
      uses_replicas && context.ends_step);
  if (state->stats != nullptr && !context.is_recompute) {
    CountTokens(state->plan, *state->stats);
    state->stats->replicas = 0;
    for (const std::vector<int>& hosted : replicas) state->stats->replicas += std::ssize(hosted);
  }
  return state;
}

Tensors MoeLayer::Dispatch(const at::Tensor& hidden,
                           const std::shared_ptr<DispatchState>& state) const {
  // [local_tokens * top_k, hidden]
  const at::Tensor rows = hidden.detach().index_select(0, state->plan.permutation.token_of);
  return Attach(
      {hidden}, dispatcher_.DispatchAllToAll(rows, state->plan),
      [this, state](const Tensors& gradients) {
        state->RecordExpertTime();
        if (state->reduces_replica_gradients) replicas_->ReduceGradients();
        const at::Tensor row_gradients = dispatcher_.CombineAllToAll(gradients, state->plan);
        return Tensors{kernels::Combine(row_gradients, state->plan.permutation.row_of, {})};
      });
}

at::Tensor MoeLayer::Combine(Tensors by_slot, const at::Tensor& weights,
                             const std::shared_ptr<DispatchState>& state) const {
  Tensors inputs = by_slot;
  inputs.push_back(weights);
  for (at::Tensor& output : by_slot) output = output.detach();
  // [local_tokens * top_k, hidden]
  const at::Tensor rows = dispatcher_.CombineAllToAll(by_slot, state->plan);
  const at::Tensor factors = weights.detach();
  return Attach(inputs, {kernels::Combine(rows, state->plan.permutation.row_of, factors)},
                [this, rows, factors, state](const Tensors& gradients) {
                  const kernels::CombineGradients combined = kernels::CombineBackward(
                      rows, state->plan.permutation.row_of, factors, gradients[0]);
                  Tensors input_gradients =
                      dispatcher_.DispatchAllToAll(combined.rows, state->plan);
                  input_gradients.push_back(combined.weights);
                  state->expert_timer = {};
                  return input_gradients;
                })
      .front();
}

at::Tensor MoeLayer::SharedExpert(const at::Tensor& hidden) const {
  at::Tensor output = shared_expert_->Forward(hidden);
  return shared_gate_ ? output * shared_gate_->Forward(hidden).sigmoid() : output;
}

}  // namespace ballast::model
