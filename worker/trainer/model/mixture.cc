#include "worker/trainer/model/mixture.h"

#include <ATen/TensorOperators.h>

#include <numeric>
#include <utility>

#include "worker/trainer/kernels/combine.h"

namespace ballast::model {
namespace {

void Count(const parallel::Route& route, LayerTally& tally) {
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

Mixture::Mixture(const ParameterStore& store, const ModelConfig& config, int layer,
                 const parallel::Group& expert_group, parallel::TensorGroup tensor_group)
    : layer_(layer),
      router_(store, config, layer, tensor_group),
      dispatcher_(expert_group, config.shape.experts) {
  for (int slot = 0; slot < store.own_slots() + config.spare_slots; ++slot) {
    slots_.emplace_back(store, layout::SlotName(layer, slot), config, layer);
  }
  if (config.spare_slots > 0) {
    replicas_ = std::make_unique<Replicas>(store, layer, config.spare_slots, expert_group);
  }
  const std::string name = layout::LayerName(layer);
  if (config.shape.shared_ffn > 0)
    shared_.emplace(store, name + ".shared_expert", config, layer, tensor_group);
  if (config.shape.shared_gate) shared_gate_.emplace(store, name + ".shared_expert_gate");
}

at::Tensor Mixture::Forward(const at::Tensor& hidden, const Pass& pass) const {
  const Routing routing = router_.Forward(hidden, pass);
  const std::shared_ptr<Trip> trip = PlanTrip(routing.experts, pass);
  Tensors by_slot = Dispatch(hidden, trip);
  trip->experts = {};
  // An expert without tokens runs too, so that all ranks gather and reduce in one order.
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    by_slot[slot] = slots_[slot].Forward(by_slot[slot]);
  }
  trip->ExpertsAreDone();
  at::Tensor routed = Combine(std::move(by_slot), routing.weights, trip);
  return shared_ ? routed + SharedExpert(hidden) : routed;
}

void Mixture::Trip::ExpertsAreDone() const {
  if (tally != nullptr) tally->seconds += experts.Seconds();
}

std::shared_ptr<Mixture::Trip> Mixture::PlanTrip(const at::Tensor& choices,
                                                 const Pass& pass) const {
  parallel::SortedRows sorted = dispatcher_.Sort(choices);
  const bool uses_copies = replicas_ != nullptr && pass.training;
  if (uses_copies && pass.starts_step && !pass.is_rerun) {
    replicas_->Lend(sorted.totals, dispatcher_.placement());
  }
  const placement::Copies none;
  const placement::Copies& copies = uses_copies ? replicas_->copies() : none;
  auto trip =
      std::make_shared<Trip>(dispatcher_.PlanRoute(std::move(sorted), copies),
                             pass.tally != nullptr ? &pass.tally->layers.at(layer_) : nullptr,
                             uses_copies && pass.ends_step);
  if (pass.counts()) {
    Count(trip->route, *trip->tally);
    trip->tally->copies = 0;
    for (const std::vector<int>& hosted : copies) trip->tally->copies += std::ssize(hosted);
  }
  return trip;
}

Tensors Mixture::Dispatch(const at::Tensor& hidden, const std::shared_ptr<Trip>& trip) const {
  const at::Tensor rows = hidden.detach().index_select(0, trip->route.sorted.token_of);
  return Attach({hidden}, dispatcher_.ToExperts(rows, trip->route),
                [this, trip](const Tensors& gradients) {
                  trip->ExpertsAreDone();
                  if (trip->returns_gradients) replicas_->ReturnGradients();
                  const at::Tensor back = dispatcher_.FromExperts(gradients, trip->route);
                  return Tensors{kernels::Combine(back, trip->route.sorted.row_of, {})};
                });
}

at::Tensor Mixture::Combine(Tensors by_slot, const at::Tensor& weights,
                            const std::shared_ptr<Trip>& trip) const {
  Tensors inputs = by_slot;
  inputs.push_back(weights);
  for (at::Tensor& output : by_slot) output = output.detach();
  const at::Tensor rows = dispatcher_.FromExperts(by_slot, trip->route);
  const at::Tensor factors = weights.detach();
  return Attach(inputs, {kernels::Combine(rows, trip->route.sorted.row_of, factors)},
                [this, rows, factors, trip](const Tensors& gradients) {
                  const kernels::CombineGradients combined = kernels::CombineBackward(
                      rows, trip->route.sorted.row_of, factors, gradients[0]);
                  Tensors input_gradients = dispatcher_.ToExperts(combined.rows, trip->route);
                  input_gradients.push_back(combined.weights);
                  trip->experts = {};
                  return input_gradients;
                })
      .front();
}

at::Tensor Mixture::SharedExpert(const at::Tensor& hidden) const {
  at::Tensor output = shared_->Forward(hidden);
  return shared_gate_ ? output * shared_gate_->Forward(hidden).sigmoid() : output;
}

}  // namespace ballast::model
