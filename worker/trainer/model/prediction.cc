#include "worker/trainer/model/prediction.h"

#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "layout/tensors.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

namespace {

double PredictionCoefficient(const ModelConfig& config) {
  const auto term = std::ranges::find(config.loss_terms, kMtpLoss.name, &LossTerm::name);
  return term != config.loss_terms.end() ? term->coefficient : 0;
}

}  // namespace

PredictionModule::PredictionModule(const params::ParameterStore& store, const ModelConfig& config,
                                   int index, const TransformerLayer& layer, const OutputHead& head,
                                   distributed::TensorParallelGroup group)
    : depth_(index - config.shape.main_layers() + 1),
      depths_(config.shape.prediction_layers),
      coefficient_(PredictionCoefficient(config)),
      embedding_(store, config, group, layout::LayerName(index) + ".embedding"),
      embedding_norm_(store, layout::LayerName(index) + ".embedding_norm", config),
      hidden_norm_(store, layout::LayerName(index) + ".hidden_norm", config),
      projection_(store, layout::LayerName(index) + ".projection"),
      layer_(layer),
      norm_(store, layout::LayerName(index) + ".prediction_norm", config),
      head_(head) {}

PredictionModule::Predicted PredictionModule::Forward(const Predicted& before,
                                                      const at::Tensor& tokens,
                                                      const ForwardContext& context) const {
  const at::Tensor previous =
      Attach(before.hidden, before.hidden.detach(),
             [own = before.gradient](const at::Tensor& gradient) { return gradient + own; });
  const at::Tensor ids = Shifted(tokens.slice(1, 0, context.sequence).flatten(), context);
  // All ranks must use the weights in one order, and C++ leaves that of arguments open.
  const at::Tensor embedded = embedding_norm_.Forward(embedding_.Forward(ids, context));
  at::Tensor hidden = hidden_norm_.Forward(previous);
  hidden = projection_.Forward(at::cat({embedded, hidden}, 1));
  hidden = norm_.Forward(layer_.Forward(hidden, context));
  return {hidden, LossGradient(hidden, tokens, context)};
}

at::Tensor PredictionModule::Shifted(const at::Tensor& values,
                                     const ForwardContext& context) const {
  const int64_t count = values.numel();
  const auto shifted = [&](const at::Tensor& all) {
    return at::constant_pad_nd(all, {0, depth_}).narrow(0, depth_, count);
  };
  const at::Tensor positions =
      context.packed ? context.positions
                     : at::arange(count, values.options().dtype(at::kLong)) % context.sequence;
  return shifted(values) * (shifted(positions) == positions + depth_);
}

at::Tensor PredictionModule::LossGradient(const at::Tensor& hidden, const at::Tensor& tokens,
                                          const ForwardContext& context) const {
  const at::TensorOptions reals = hidden.options().dtype(at::kFloat);
  at::Tensor labels;
  at::Tensor mask;
  if (const auto& packed = context.packed) {
    labels = at::zeros({context.tokens()}, tokens.options())
                 .index_copy_(0, packed->label_rows, packed->labels);
    mask = at::zeros({context.tokens()}, reals).index_fill_(0, packed->label_rows, 1);
  } else {
    labels = tokens.slice(1, 1).flatten();
    mask = context.loss_mask.defined() ? context.loss_mask.to(at::kFloat)
                                       : at::ones({context.tokens()}, reals);
  }
  mask = Shifted(mask, context);
  // Text has a mean for each micro-batch. A conversation's label weighs as in the main loss.
  const at::Tensor row_weights =
      context.ShardOf(context.packed ? mask : mask / mask.sum().clamp_min(1));
  const double share = (context.packed ? context.packed->weight : 1) / depths_;

  const params::WeightsInUse in_use = head_.UseWeights();
  const at::Tensor rows = head_.Begin(hidden);
  const OutputHead::Gradient gradient{
      coefficient_ * share * (context.packed ? 1 : context.loss_weight), row_weights,
      at::empty(rows.sizes(), rows.options())};
  const at::Tensor losses =
      head_.CrossEntropy(rows, context.ShardOf(Shifted(labels, context)), &gradient);
  context.losses->Add(kMtpLoss, (losses * row_weights).sum(at::kDouble) * share);
  return head_.Finish(gradient.hidden);
}

}  // namespace ballast::model
