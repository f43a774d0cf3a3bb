#pragma once

#include <span>

#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

// What a router loss may depend on.
struct RouterLossInputs {
  const RouterConfig& config;
  const distributed::TensorParallelGroup& group;
  const ForwardContext& context;
  const at::Tensor& logits;       // [local_tokens, experts]
  const at::Tensor& scores;       // [local_tokens, experts]
  const at::Tensor& choices;      // [local_tokens, top_k], before any token is dropped.
  const at::Tensor& expert_bias;  // [experts], or undefined.
};

struct RouterLoss {
  LossTerm term;
  // Returns a differentiable scalar, without the coefficient. It is this rank's tokens' part
  // of the micro-batch's loss.
  at::Tensor (*compute)(const RouterLossInputs&);
};

// Their order decides the order in which the losses' gradients are summed. Padding is in none.
std::span<const RouterLoss> RouterLosses();

// All-gathers over the ranks that share a micro-batch: [local_tokens, ...] -> [tokens, ...].
at::Tensor OfAllTokens(const at::Tensor& local, const distributed::TensorParallelGroup& group,
                       const ForwardContext& context);

// Divides each row by its sum.
at::Tensor NormalizeRows(const at::Tensor& scores);

}  // namespace ballast::model
