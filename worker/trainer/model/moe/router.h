#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "plan/config/loss_terms.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Each token's experts, best first. Both tensors are [local_tokens, top_k].
struct Routing {
  at::Tensor
      experts;  // Global expert ids. The id one past the last marks padding or a dropped choice.
  at::Tensor weights;  // The fp32 factors on the experts' outputs, which Megatron calls `probs`.
};

// Megatron's TopKRouter, computed in fp32:
//
//   logits  = x W^T + b
//   scores  = logits, softmax(logits) or sigmoid(logits), as `RouterConfig::Scores` says
//   experts = top_k(scores + expert_bias), in which the lower id wins a tie
//   weights = normalize(scores[experts]) * scaling_factor
//
// `normalize` is a softmax for logits, nothing for a softmax, and a division by the sum for several
// sigmoids. The auxiliary losses are the load-balancing aux loss and the z-loss. They and the
// expert capacity cover the whole micro-batch, even where sequence parallelism splits its tokens.
class Router {
 public:
  Router(const params::ParameterStore& store, const ModelConfig& config, int layer,
         distributed::TensorParallelGroup group = {});

  // `hidden` is [local_tokens, hidden]. In training, the backward pass of the weights also
  // backpropagates the auxiliary losses, as Megatron's MoEAuxLossAutoScaler does.
  Routing Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  // In all of these, `logits` and `scores` are [local_tokens, experts].
  at::Tensor ChooseExperts(const at::Tensor& scores, const ForwardContext& context) const;
  at::Tensor MaskToTopGroups(const at::Tensor& scores) const;
  at::Tensor RoutingWeights(const at::Tensor& scores, const at::Tensor& experts) const;
  at::Tensor AttachLosses(const Routing& routing, const at::Tensor& logits,
                          const at::Tensor& scores, const ForwardContext& context) const;

  int layer_;
  distributed::TensorParallelGroup group_;
  Linear gating_;
  at::Tensor expert_bias_;  // [experts], or undefined if the model has none.
  int64_t top_k_;
  RouterConfig config_;
  std::vector<LossTerm> loss_terms_;
};

}  // namespace ballast::model
