#pragma once

#include "worker/trainer/model/layers/basic_layers.h"

namespace ballast::model {

// Both [tokens, top_k], best first.
struct Routing {
  at::Tensor experts;  // Logical ids. One past the last marks a choice that was dropped.
  at::Tensor weights;  // fp32
};

// Megatron's top-k router, scored in fp32. Of equal scores, the lower id wins.
// Its losses and capacity are the whole micro-batch's, however the group shares the tokens.
class Router {
 public:
  Router(const params::ParameterStore& store, const ModelConfig& config, int layer,
         distributed::TensorParallelGroup group = {});

  // In training, the weights' backward pass also brings in the gradient of the router's losses.
  Routing Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  // The `scores` of the functions below are the logits under a plain softmax, which comes after the
  // choice, and otherwise the softmax or sigmoid of all the logits.
  at::Tensor Choose(const at::Tensor& scores, const ForwardContext& context) const;
  at::Tensor WithinBestGroups(const at::Tensor& scores) const;
  at::Tensor Weigh(const at::Tensor& scores, const at::Tensor& experts) const;
  at::Tensor BalancingLoss(const at::Tensor& scores, const at::Tensor& experts,
                           const ForwardContext& context) const;
  at::Tensor WithLosses(const Routing& routing, const at::Tensor& logits, const at::Tensor& scores,
                        const ForwardContext& context) const;

  int layer_;
  distributed::TensorParallelGroup group_;
  Linear projection_;
  at::Tensor bias_;  // Undefined for none.
  int64_t top_k_;
  RouterConfig config_;
};

}  // namespace ballast::model
