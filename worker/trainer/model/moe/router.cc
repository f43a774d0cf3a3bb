#include "worker/trainer/model/moe/router.h"

#include <algorithm>
#include <limits>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "layout/tensors.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/top_k.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/moe/capacity.h"
#include "worker/trainer/model/moe/router_losses.h"

namespace ballast::model {
namespace {

using Scores = RouterConfig::Scores;

}  // namespace

Router::Router(const params::ParameterStore& store, const ModelConfig& config, int layer,
               distributed::TensorParallelGroup group)
    : layer_(layer),
      group_(group),
      gating_(store, layout::LayerName(layer) + ".router"),
      expert_bias_(store.ExpertBias(layer)),
      top_k_(config.shape.top_k),
      config_(config.router),
      loss_terms_(config.loss_terms) {}

Routing Router::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const tracing::Span span("router");
  const at::Tensor logits = gating_.ForwardInFp32(hidden);  // [local_tokens, experts]
  at::Tensor scores = logits;
  if (config_.scores == Scores::kPreSoftmax) scores = logits.softmax(1);
  if (config_.scores == Scores::kSigmoid) scores = logits.sigmoid();

  Routing routing{.experts = ChooseExperts(scores.detach(), context)};
  routing.weights = RoutingWeights(scores, routing.experts);
  if (context.training) routing.weights = AttachLosses(routing, logits, scores, context);
  const int64_t rows = logits.size(0);
  if (const int64_t padding = context.Padding(rows); padding > 0) {
    routing.experts = routing.experts.clone();
    routing.experts.narrow(0, rows - padding, padding).fill_(logits.size(1));
  }
  const int64_t tokens = context.packed ? context.packed->tokens : context.tokens();
  if (config_.capacity_factor > 0 && tokens > 0) {
    const at::Tensor all = OfAllTokens(routing.experts, group_, context).clone();
    const at::Tensor real = all.narrow(0, 0, tokens);
    real.copy_(DropOverCapacity(
        real, OfAllTokens(routing.weights.detach(), group_, context).narrow(0, 0, tokens),
        logits.size(1), config_, context.samples));
    routing.experts = all.narrow(0, context.first_row, rows);
  }
  return routing;
}

at::Tensor Router::ChooseExperts(const at::Tensor& scores, const ForwardContext& context) const {
  if (config_.round_robin) {
    const int64_t first = context.first_row * top_k_;
    return (at::arange(first, first + scores.size(0) * top_k_, scores.options().dtype(at::kLong)) %
            scores.size(1))
        .view({-1, top_k_});
  }
  if (context.is_recompute) return context.expert_choices->at(layer_);
  at::Tensor biased_scores = scores;
  // A bias is added to probabilities, and never to logits.
  if (expert_bias_.defined())
    biased_scores =
        (config_.scores == Scores::kSoftmax ? scores.softmax(1) : scores) + expert_bias_;
  if (config_.num_groups > 0) biased_scores = MaskToTopGroups(biased_scores);
  at::Tensor choices = kernels::TopK(biased_scores, top_k_);
  if (context.expert_choices != nullptr) (*context.expert_choices)[layer_] = choices;
  return choices;
}

// Group-limited routing (DeepSeek-V3). A group's score is the sum of its best experts' scores, and
// the experts outside a token's best `group_topk` groups get a score of minus infinity.
at::Tensor Router::MaskToTopGroups(const at::Tensor& scores) const {
  // [local_tokens * num_groups, experts / num_groups]
  const at::Tensor by_group = scores.view({-1, scores.size(1) / config_.num_groups});
  const int64_t scored_experts =
      config_.group_score_experts > 0 ? config_.group_score_experts : top_k_ / config_.group_topk;
  // [local_tokens, num_groups]
  const at::Tensor group_scores = by_group.gather(1, kernels::TopK(by_group, scored_experts))
                                      .sum(1)
                                      .view({-1, config_.num_groups});
  const at::Tensor excluded =
      group_scores.new_ones(group_scores.sizes(), at::kBool)
          .scatter_(1, kernels::TopK(group_scores, config_.group_topk), false);
  return by_group.masked_fill(excluded.view({-1, 1}), -std::numeric_limits<float>::infinity())
      .view_as(scores);
}

at::Tensor Router::RoutingWeights(const at::Tensor& scores, const at::Tensor& experts) const {
  at::Tensor weights = scores.gather(1, experts);
  if (config_.scores == Scores::kSoftmax) weights = weights.softmax(1);
  if (config_.scores == Scores::kSigmoid && top_k_ > 1) weights = NormalizeRows(weights);
  return config_.scaling_factor == 1 ? weights : weights * config_.scaling_factor;
}

// Returns the routing weights, with the job's router losses attached to their backward pass.
at::Tensor Router::AttachLosses(const Routing& routing, const at::Tensor& logits,
                                const at::Tensor& scores, const ForwardContext& context) const {
  const RouterLossInputs loss_inputs{config_, group_,          context,     logits,
                                     scores,  routing.experts, expert_bias_};
  Tensors inputs = {routing.weights};
  std::vector<double> loss_gradients;
  for (const RouterLoss& router_loss : RouterLosses()) {
    // Terms that exclude each other may share a name, but never a label.
    const auto term = std::ranges::find(loss_terms_, router_loss.term.label, &LossTerm::label);
    if (term == loss_terms_.end()) continue;
    const at::Tensor loss = router_loss.compute(loss_inputs);
    if (context.losses != nullptr && !context.is_recompute)
      context.losses->Add(*term, context.packed ? loss * context.loss_weight : loss);
    inputs.push_back(loss);
    loss_gradients.push_back(term->coefficient * context.loss_weight);
  }
  if (loss_gradients.empty()) return routing.weights;
  return Attach(inputs, {routing.weights.detach()},
                [loss_gradients](const Tensors& gradients) {
                  Tensors all = gradients;
                  for (const double value : loss_gradients)
                    all.push_back(all[0].new_full({}, value));
                  return all;
                })
      .front();
}

}  // namespace ballast::model
