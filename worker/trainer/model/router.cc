#include "worker/trainer/model/router.h"

#include <ATen/TensorOperators.h>

#include "worker/trainer/kernels/top_k.h"
#include "worker/trainer/model/graph.h"

namespace ballast::model {

Router::Router(const ParameterStore& store, const ModelConfig& config, int layer)
    : layer_(layer),
      projection_(store, layout::LayerName(layer) + ".router"),
      top_k_(config.shape.top_k),
      softmax_before_top_k_(config.softmax_before_top_k),
      aux_loss_weight_(config.aux_loss_weight) {}

Routing Router::Forward(const at::Tensor& hidden, const Pass& pass) const {
  const at::Tensor logits = projection_.ForwardInFp32(hidden);  // [tokens, experts]
  Routing routing{.experts = Choose(logits.detach(), pass)};
  routing.weights = softmax_before_top_k_ ? logits.softmax(1).gather(1, routing.experts)
                                          : logits.gather(1, routing.experts).softmax(1);
  if (pass.training && aux_loss_weight_ > 0) {
    routing.weights = WithBalancingLoss(routing, logits, pass);
  }
  return routing;
}

at::Tensor Router::Choose(const at::Tensor& logits, const Pass& pass) const {
  if (pass.expert_choices == nullptr) return kernels::TopK(logits, top_k_);
  at::Tensor& choices = (*pass.expert_choices)[layer_];
  if (!choices.defined()) choices = kernels::TopK(logits, top_k_);
  return choices;
}

// The loss is E / (k T^2) * sum over experts of (its tokens) * (its summed probability).
at::Tensor Router::WithBalancingLoss(const Routing& routing, const at::Tensor& logits,
                                     const Pass& pass) const {
  const auto tokens = static_cast<double>(logits.size(0));
  const int64_t experts = logits.size(1);
  const at::Tensor counts = routing.experts.flatten().bincount({}, experts).to(at::kFloat);
  const double scale = static_cast<double>(experts) / static_cast<double>(top_k_) / tokens / tokens;
  const at::Tensor loss = (logits.softmax(1).sum(0) * counts).sum() * scale;
  if (pass.tally != nullptr) pass.tally->aux_loss += loss.item<double>();

  const double loss_gradient = aux_loss_weight_ * pass.loss_weight;
  return Attach({routing.weights, loss}, {routing.weights.detach()},
                [loss_gradient](const Tensors& gradients) {
                  return Tensors{gradients[0], gradients[0].new_full({}, loss_gradient)};
                })
      .front();
}

}  // namespace ballast::model
