#include "worker/trainer/model/moe/router.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include <limits>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/top_k.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/moe/capacity.h"

namespace ballast::model {
namespace {

using Scores = RouterConfig::Scores;

at::Tensor Normalized(const at::Tensor& scores) {
  return scores / (scores.sum(1, /*keepdim=*/true) + 1e-20);
}

}  // namespace

Router::Router(const params::ParameterStore& store, const ModelConfig& config, int layer,
               distributed::TensorParallelGroup group)
    : layer_(layer),
      group_(group),
      projection_(store, layout::LayerName(layer) + ".router"),
      bias_(store.ExpertBias(layer)),
      top_k_(config.shape.top_k),
      config_(config.router) {}

Routing Router::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const tracing::Span span("router");
  const at::Tensor logits = projection_.ForwardInFp32(hidden);  // [tokens, experts]
  at::Tensor scores = logits;
  if (config_.scores == Scores::kPreSoftmax) scores = logits.softmax(1);
  if (config_.scores == Scores::kSigmoid) scores = logits.sigmoid();

  Routing routing{.experts = Choose(scores.detach(), context)};
  routing.weights = Weigh(scores, routing.experts);
  if (context.training && (config_.aux_loss_weight > 0 || config_.z_loss_weight > 0)) {
    routing.weights = WithLosses(routing, logits, scores, context);
  }
  if (config_.capacity_factor > 0) {
    routing.experts = DropOverCapacity(group_.AllGatherSequence(routing.experts),
                                       group_.AllGatherSequence(routing.weights.detach()),
                                       logits.size(1), config_)
                          .narrow(0, context.first_row, logits.size(0));
  }
  return routing;
}

at::Tensor Router::Choose(const at::Tensor& scores, const ForwardContext& context) const {
  if (config_.round_robin) {
    const int64_t first = context.first_row * top_k_;
    return (at::arange(first, first + scores.size(0) * top_k_, scores.options().dtype(at::kLong)) %
            scores.size(1))
        .view({-1, top_k_});
  }
  if (context.is_recompute) return context.expert_choices->at(layer_);
  at::Tensor steered = bias_.defined() ? scores + bias_ : scores;
  if (config_.num_groups > 0) steered = WithinBestGroups(steered);
  at::Tensor choices = kernels::TopK(steered, top_k_);
  if (context.expert_choices != nullptr) (*context.expert_choices)[layer_] = choices;
  return choices;
}

// A group scores the sum of its best few.
at::Tensor Router::WithinBestGroups(const at::Tensor& scores) const {
  const at::Tensor members = scores.view({-1, scores.size(1) / config_.num_groups});
  const int64_t few =
      config_.group_score_experts > 0 ? config_.group_score_experts : top_k_ / config_.group_topk;
  const at::Tensor groups =
      members.gather(1, kernels::TopK(members, few)).sum(1).view({-1, config_.num_groups});
  const at::Tensor barred = groups.new_ones(groups.sizes(), at::kBool)
                                .scatter_(1, kernels::TopK(groups, config_.group_topk), false);
  return members.masked_fill(barred.view({-1, 1}), -std::numeric_limits<float>::infinity())
      .view_as(scores);
}

at::Tensor Router::Weigh(const at::Tensor& scores, const at::Tensor& experts) const {
  at::Tensor weights = scores.gather(1, experts);
  if (config_.scores == Scores::kSoftmax) weights = weights.softmax(1);
  if (config_.scores == Scores::kSigmoid && top_k_ > 1) weights = Normalized(weights);
  return config_.scaling_factor == 1 ? weights : weights * config_.scaling_factor;
}

// Over T tokens it is E / (k T^2) * sum over experts of (its tokens) * (its summed probability).
// An expert's tokens are those that would choose it with no bias, groups or capacity.
at::Tensor Router::BalancingLoss(const at::Tensor& scores, const at::Tensor& experts,
                                 const ForwardContext& context) const {
  at::Tensor probabilities = scores;
  if (config_.scores == Scores::kSoftmax) probabilities = scores.softmax(1);
  if (config_.scores == Scores::kSigmoid) probabilities = Normalized(scores);
  const bool steered = bias_.defined() || config_.num_groups > 0 || config_.round_robin;
  const at::Tensor plain =
      group_.AllGatherSequence(steered ? kernels::TopK(scores.detach(), top_k_) : experts);
  // Other ranks' tokens are zeros here, so the ranks' losses add up to the whole.
  if (const int64_t others = plain.size(0) - scores.size(0); others > 0) {
    probabilities =
        at::constant_pad_nd(probabilities, {0, 0, context.first_row, others - context.first_row});
  }

  const int64_t parts = config_.aux_loss_per_sequence ? context.samples : 1;
  const int64_t width = scores.size(1);
  // Not by `bincount`, which waits for the device.
  const at::Tensor chosen = plain.view({parts, -1});
  const at::Tensor counts = plain.new_zeros({parts, width})
                                .scatter_add_(1, chosen, chosen.new_ones(chosen.sizes()))
                                .flatten()
                                .to(at::kFloat);
  const double tokens = static_cast<double>(plain.size(0)) / static_cast<double>(parts);
  const double scale =
      static_cast<double>(width) / static_cast<double>(top_k_ * parts) / tokens / tokens;
  return (probabilities.view({parts, -1, width}).sum(1).flatten() * counts).sum() * scale;
}

at::Tensor Router::WithLosses(const Routing& routing, const at::Tensor& logits,
                              const at::Tensor& scores, const ForwardContext& context) const {
  Tensors inputs = {routing.weights};
  std::vector<double> loss_gradients;
  const auto add = [&](const at::Tensor& loss, double weight, at::Tensor RoutingTally::* total) {
    if (context.counts()) (context.tally->*total).add_(loss.detach());
    inputs.push_back(loss);
    loss_gradients.push_back(weight * context.loss_weight);
  };
  if (config_.aux_loss_weight > 0) {
    add(BalancingLoss(scores, routing.experts, context), config_.aux_loss_weight,
        &RoutingTally::aux_loss);
  }
  if (config_.z_loss_weight > 0) {
    add(logits.logsumexp(1).square().sum() / context.tokens(), config_.z_loss_weight,
        &RoutingTally::z_loss);
  }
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
