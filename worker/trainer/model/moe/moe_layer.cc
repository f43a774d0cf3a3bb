#include "worker/trainer/model/moe/moe_layer.h"

#include <string>
#include <utility>

#include <ATen/TensorOperators.h>

#include "layout/tensors.h"
#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

MoeLayer::MoeLayer(const params::ParameterStore& store, const ModelConfig& config, int layer,
                   const distributed::ProcessGroup& expert_group,
                   distributed::TensorParallelGroup tensor_group)
    : layer_(layer),
      router_(store, config, layer, tensor_group),
      slots_(store, layer),
      experts_(slots_, config, layer),
      dispatcher_(expert_group, slots_, config.shape.experts, layer) {
  const std::string name = layout::LayerName(layer);
  if (config.shape.shared_ffn > 0)
    shared_expert_.emplace(store, name + ".shared_expert", config, layer, tensor_group);
  if (config.shape.shared_gate) shared_gate_.emplace(store, name + ".shared_expert_gate");
}

// Autograd runs the later of two nodes first, so the shared expert is in the middle in both passes.
at::Tensor MoeLayer::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const Started started = StartDispatch(hidden, context);
  const at::Tensor shared = shared_expert_ ? SharedExpert(hidden) : at::Tensor();
  at::Tensor routed = RoutedExperts(started, context);
  return shared_expert_ ? routed + shared : routed;
}

MoeLayer::Started MoeLayer::StartDispatch(const at::Tensor& hidden,
                                          const ForwardContext& context) const {
  const Routing routing = router_.Forward(hidden, context);
  const tracing::Span span("to experts");
  const std::shared_ptr<Dispatch> dispatch =
      dispatcher_.Start(hidden.detach(), {routing.experts, routing.weights.detach()}, context);
  const auto backward = [this, dispatch, ends_step = context.ends_step](const Tensors& /*link*/) {
    const Dispatch::Gradients gradients = dispatch->WaitForGradients();
    if (ExpertReplicas* replicas = dispatcher_.replicas()) replicas->ReduceGradients(ends_step);
    slots_.GradientsDone();
    return Tensors{gradients.hidden, gradients.weights};
  };
  return {dispatch, Attach({hidden, routing.weights}, {hidden.new_empty({0})}, backward).front()};
}

at::Tensor MoeLayer::RoutedExperts(const Started& started, const ForwardContext& context) const {
  const auto timed = [stats = context.moe_stats, layer = layer_](const auto& work) {
    const base::Moment begin = base::Moment::Now();
    at::Tensor result = work();
    if (stats != nullptr) stats->timer(layer).Add(begin);
    return result;
  };
  const params::WeightsInUse in_use = slots_.UseWeights();
  const ExpertBatch& batch = started.dispatch->WaitForTokens();
  ExpertReplicas* const replicas = context.training ? dispatcher_.replicas() : nullptr;
  if (replicas != nullptr) replicas->SendWeights();
  const auto inputs = [&batch] { return batch.Permuted(batch.tokens, {}); };
  Experts::Saved saved;
  at::Tensor outputs =
      timed([&] { return experts_.Forward(inputs(), batch.permutation.groups, saved); });
  const tracing::Span span("from experts");
  return Attach(started.link, started.dispatch->Combine(std::move(outputs)),
                [this, timed, inputs, replicas, &batch, dispatch = started.dispatch,
                 saved = std::move(saved)](const at::Tensor& gradient) mutable {
                  at::Tensor output_gradient = dispatch->CombineBackward(gradient);
                  const params::WeightsInUse in_use_again = slots_.UseWeights();
                  if (replicas != nullptr) replicas->SendWeights();
                  slots_.OpenGradients();
                  dispatch->StartReturningGradients(timed([&] {
                    return experts_.Backward(inputs, batch.permutation.groups, std::move(saved),
                                             std::move(output_gradient));
                  }));
                  return gradient.new_empty({0});
                });
}

at::Tensor MoeLayer::SharedExpert(const at::Tensor& hidden) const {
  at::Tensor output = shared_expert_->Forward(hidden);
  return shared_gate_ ? output * shared_gate_->Forward(hidden).sigmoid() : output;
}

}  // namespace ballast::model
