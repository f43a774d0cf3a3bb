#include "worker/trainer/model/moe/moe_layer.h"

#include <ATen/TensorOperators.h>

#include <numeric>
#include <utility>

#include "worker/trainer/kernels/combine.h"

namespace ballast::model {
namespace {

void Count(const distributed::Route& route, LayerTally& tally) {
  const std::vector<int64_t>& first_row = route.sorted.first_row;
  for (size_t expert = 0; expert < tally.sent.size(); ++expert) {
    tally.sent[expert] += first_row[expert + 1] - first_row[expert];
  }
  tally.dropped += route.sorted.token_of.numel() - first_row.back();
  for (const std::vector<int64_t>& by_source : route.arrivals) {
    tally.received += std::accumulate(by_source.begin(), by_source.end(), int64_t{0});
  }
}

}  // namespace

MoeLayer::MoeLayer(const params::ParameterStore& store, const ModelConfig& config, int layer,
                   const distributed::ProcessGroup& expert_group,
                   distributed::TensorParallelGroup tensor_group)
    : layer_(layer),
      router_(store, config, layer, tensor_group),
      dispatcher_(expert_group, config.shape.experts) {
  for (int slot = 0; slot < store.own_slots() + config.spare_slots; ++slot) {
    slots_.emplace_back(store, layout::SlotName(layer, slot), config, layer);
  }
  if (config.spare_slots > 0) {
    replicas_ = std::make_unique<ExpertReplicas>(store, layer, config.spare_slots, expert_group);
  }
  const std::string name = layout::LayerName(layer);
  if (config.shape.shared_ffn > 0)
    shared_.emplace(store, name + ".shared_expert", config, layer, tensor_group);
  if (config.shape.shared_gate) shared_gate_.emplace(store, name + ".shared_expert_gate");
}

at::Tensor MoeLayer::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const Routing routing = router_.Forward(hidden, context);
  const std::shared_ptr<DispatchState> state = PlanDispatch(routing.experts, context);
  Tensors by_slot = Dispatch(hidden, state);
  state->experts = {};
  // An expert without tokens runs too, so that all ranks gather and reduce in one order.
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    by_slot[slot] = slots_[slot].Forward(by_slot[slot]);
  }
  state->ExpertsAreDone();
  at::Tensor routed = Combine(std::move(by_slot), routing.weights, state);
  return shared_ ? routed + SharedExpert(hidden) : routed;
}

void MoeLayer::DispatchState::ExpertsAreDone() const {
  if (tally != nullptr) tally->seconds += experts.Seconds();
}

std::shared_ptr<MoeLayer::DispatchState> MoeLayer::PlanDispatch(
    const at::Tensor& choices, const ForwardContext& context) const {
  distributed::SortedRows sorted = dispatcher_.Sort(choices);
  const bool uses_copies = replicas_ != nullptr && context.training;
  if (uses_copies && context.starts_step && !context.is_recompute) {
    replicas_->Replicate(sorted.totals, dispatcher_.placement());
  }
  const placement::ReplicaMap none;
  const placement::ReplicaMap& copies = uses_copies ? replicas_->copies() : none;
  auto state = std::make_shared<DispatchState>(
      dispatcher_.PlanRoute(std::move(sorted), copies),
      context.tally != nullptr ? &context.tally->layers.at(layer_) : nullptr,
      uses_copies && context.ends_step);
  if (context.counts()) {
    Count(state->route, *state->tally);
    state->tally->copies = 0;
    for (const std::vector<int>& hosted : copies) state->tally->copies += std::ssize(hosted);
  }
  return state;
}

Tensors MoeLayer::Dispatch(const at::Tensor& hidden,
                           const std::shared_ptr<DispatchState>& state) const {
  const at::Tensor rows = hidden.detach().index_select(0, state->route.sorted.token_of);
  return Attach({hidden}, dispatcher_.ToExperts(rows, state->route),
                [this, state](const Tensors& gradients) {
                  state->ExpertsAreDone();
                  if (state->returns_gradients) replicas_->ReturnGradients();
                  const at::Tensor back = dispatcher_.FromExperts(gradients, state->route);
                  return Tensors{kernels::Combine(back, state->route.sorted.row_of, {})};
                });
}

at::Tensor MoeLayer::Combine(Tensors by_slot, const at::Tensor& weights,
                             const std::shared_ptr<DispatchState>& state) const {
  Tensors inputs = by_slot;
  inputs.push_back(weights);
  for (at::Tensor& output : by_slot) output = output.detach();
  const at::Tensor rows = dispatcher_.FromExperts(by_slot, state->route);
  const at::Tensor factors = weights.detach();
  return Attach(inputs, {kernels::Combine(rows, state->route.sorted.row_of, factors)},
                [this, rows, factors, state](const Tensors& gradients) {
                  const kernels::CombineGradients combined = kernels::CombineBackward(
                      rows, state->route.sorted.row_of, factors, gradients[0]);
                  Tensors input_gradients = dispatcher_.ToExperts(combined.rows, state->route);
                  input_gradients.push_back(combined.weights);
                  state->experts = {};
                  return input_gradients;
                })
      .front();
}

at::Tensor MoeLayer::SharedExpert(const at::Tensor& hidden) const {
  at::Tensor output = shared_->Forward(hidden);
  return shared_gate_ ? output * shared_gate_->Forward(hidden).sigmoid() : output;
}

}  // namespace ballast::model
