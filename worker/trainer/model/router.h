#pragma once

#include "worker/trainer/model/basic_layers.h"

namespace ballast::model {

// Both [tokens, top_k], best first.
struct Routing {
  at::Tensor experts;  // Logical ids.
  at::Tensor weights;  // fp32
};

// A top-k softmax router, scored in fp32. Of equal scores, the lower id wins.
class Router {
 public:
  Router(const ParameterStore& store, const ModelConfig& config, int layer);

  // In training, the weights' backward pass also brings in the balancing loss's gradient.
  Routing Forward(const at::Tensor& hidden, const Pass& pass) const;

 private:
  at::Tensor Choose(const at::Tensor& logits, const Pass& pass) const;
  at::Tensor WithBalancingLoss(const Routing& routing, const at::Tensor& logits,
                               const Pass& pass) const;

  int layer_;
  Linear projection_;
  int64_t top_k_;
  bool softmax_before_top_k_;
  double aux_loss_weight_;
};

}  // namespace ballast::model
