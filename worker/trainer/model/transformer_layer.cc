#include "worker/trainer/model/transformer_layer.h"

#include "layout/tensors.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::model {
namespace {

using layout::LayerName;

std::variant<Mlp, MoeLayer> MakeFeedForward(const params::ParameterStore& store,
                                            const ModelConfig& config, int layer,
                                            const distributed::ProcessGroup& expert_group,
                                            distributed::TensorParallelGroup tensor_group) {
  if (config.shape.IsMoeLayer(layer))
    return MoeLayer(store, config, layer, expert_group, tensor_group);
  return Mlp(store, LayerName(layer) + ".mlp", config, layer, tensor_group);
}

}  // namespace

TransformerLayer::TransformerLayer(const params::ParameterStore& store, const ModelConfig& config,
                                   int index, const std::optional<kernels::RopeTable>& rope,
                                   const distributed::ProcessGroup& expert_group,
                                   distributed::TensorParallelGroup tensor_group)
    : index_(index),
      attention_norm_(store, LayerName(index) + ".attention_norm", config),
      attention_(store, config, index, rope, tensor_group),
      attention_dropout_(config, LayerName(index) + ".attention.output", config.hidden_dropout),
      mlp_norm_(store, LayerName(index) + ".mlp_norm", config),
      mlp_(MakeFeedForward(store, config, index, expert_group, tensor_group)),
      mlp_dropout_(config, LayerName(index) + ".mlp", config.hidden_dropout) {
  if (!config.shape.branch_norms) return;
  attention_output_norm_.emplace(store, LayerName(index) + ".attention_output_norm", config);
  mlp_output_norm_.emplace(store, LayerName(index) + ".mlp_output_norm", config);
}

at::Tensor TransformerLayer::Forward(const at::Tensor& input, const ForwardContext& context) const {
  const tracing::Span span("layer", {"index", index_});
  const auto normed = [](const std::optional<Norm>& norm, const at::Tensor& branch) {
    return norm ? norm->Forward(branch) : branch;
  };
  const at::Tensor hidden = attention_dropout_.AddToResidual(
      normed(attention_output_norm_, attention_.Forward(attention_norm_.Forward(input), context)),
      input, context);
  return mlp_dropout_.AddToResidual(
      normed(mlp_output_norm_, FeedForward(mlp_norm_.Forward(hidden), context)), hidden, context);
}

at::Tensor TransformerLayer::FeedForward(const at::Tensor& hidden,
                                         const ForwardContext& context) const {
  if (const Mlp* dense = std::get_if<Mlp>(&mlp_)) return dense->Forward(hidden);
  return std::get<MoeLayer>(mlp_).Forward(hidden, context);
}

}  // namespace ballast::model
