#include "worker/trainer/model/mixture.h"

#include <utility>

#include "worker/trainer/kernels/combine.h"

namespace ballast::model {

Mixture::Mixture(const ParameterStore& store, const ModelConfig& config, int layer,
                 const parallel::Group& expert_group)
    : layer_(layer),
      router_(store, config, layer),
      dispatcher_(expert_group, config.shape.experts) {
  for (int slot = 0; slot < dispatcher_.placement().slots_per_rank(); ++slot) {
    slots_.emplace_back(store, layout::SlotName(layer, slot), config, layer);
  }
}

at::Tensor Mixture::Forward(const at::Tensor& hidden, const Pass& pass) const {
  const Routing routing = router_.Forward(hidden, pass);
  const parallel::Route route = dispatcher_.PlanRoute(routing.experts);
  Tensors by_slot = Dispatch(hidden, route);
  if (pass.tally != nullptr) Count(route, by_slot, *pass.tally);
  // An expert without tokens runs too, so that all ranks gather and reduce in one order.
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    by_slot[slot] = slots_[slot].Forward(by_slot[slot]);
  }
  return Combine(std::move(by_slot), routing.weights, route);
}

Tensors Mixture::Dispatch(const at::Tensor& hidden, const parallel::Route& route) const {
  return Attach({hidden},
                dispatcher_.ToExperts(hidden.detach().index_select(0, route.token_of), route),
                [this, route](const Tensors& gradients) {
                  const at::Tensor rows = dispatcher_.FromExperts(gradients, route);
                  return Tensors{kernels::Combine(rows, route.row_of, {})};
                });
}

at::Tensor Mixture::Combine(Tensors by_slot, const at::Tensor& weights,
                            const parallel::Route& route) const {
  Tensors inputs = by_slot;
  inputs.push_back(weights);
  for (at::Tensor& output : by_slot) output = output.detach();
  const at::Tensor rows = dispatcher_.FromExperts(by_slot, route);
  const at::Tensor factors = weights.detach();
  return Attach(inputs, {kernels::Combine(rows, route.row_of, factors)},
                [this, rows, factors, route](const Tensors& gradients) {
                  const kernels::CombineGradients combined =
                      kernels::CombineBackward(rows, route.row_of, factors, gradients[0]);
                  Tensors input_gradients = dispatcher_.ToExperts(combined.rows, route);
                  input_gradients.push_back(combined.weights);
                  return input_gradients;
                })
      .front();
}

void Mixture::Count(const parallel::Route& route, const Tensors& by_slot,
                    RoutingTally& tally) const {
  std::vector<int64_t>& sent = tally.sent[layer_];
  for (size_t expert = 0; expert < sent.size(); ++expert) {
    sent[expert] += route.first_row[expert + 1] - route.first_row[expert];
  }
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    tally.received[layer_][slot] += by_slot[slot].size(0);
  }
}

}  // namespace ballast::model
