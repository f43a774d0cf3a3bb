#include "worker/trainer/model/moe/experts.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/kernels/grouped_matmul.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::model {

Experts::Experts(const params::ExpertSlots& slots, const ModelConfig& config, int layer)
    : fc1_{slots.Find("fc1.weight"), slots.Find("fc1.bias")},
      fc2_{slots.Find("fc2.weight"), slots.Find("fc2.bias")},
      activation_(config.shape.activation),
      recompute_activation_(config.layers_recomputing_activation.contains(layer)) {}

at::Tensor Experts::Forward(at::Tensor inputs, const kernels::RowGroups& groups,
                            Saved& saved) const {
  const tracing::Span span("mlp", {"rows", inputs.size(0)});
  saved.intermediate = fc1_.Forward(inputs, groups);
  inputs.reset();
  const at::Tensor activated = kernels::Activate(activation_, saved.intermediate);
  if (!recompute_activation_) saved.activated = activated;
  return fc2_.Forward(activated, groups);
}

at::Tensor Experts::Backward(const std::function<at::Tensor()>& inputs,
                             const kernels::RowGroups& groups, Saved saved,
                             at::Tensor output_gradient) const {
  const tracing::Span span("mlp backward", {"rows", output_gradient.size(0)});
  if (recompute_activation_) saved.activated = kernels::Activate(activation_, saved.intermediate);
  fc2_.AddWeightGradients(saved.activated, groups, output_gradient);
  saved.activated.reset();
  kernels::ActivateBackwardInPlace(activation_, saved.intermediate,
                                   fc2_.InputGradient(groups, output_gradient));
  output_gradient.reset();
  const at::Tensor& intermediate_gradient = saved.intermediate;
  fc1_.AddWeightGradients(inputs(), groups, intermediate_gradient);
  return fc1_.InputGradient(groups, intermediate_gradient);
}

at::Tensor Experts::GroupedLinear::Forward(const at::Tensor& inputs,
                                           const kernels::RowGroups& groups) const {
  at::Tensor outputs =
      kernels::GroupedMatmul(inputs, weights.weight.narrow(0, 0, groups.size()).mT(), groups);
  for (int64_t slot = 0; biases.weight.defined() && slot < groups.size(); ++slot) {
    if (!groups[slot].empty()) params::ViewOf(outputs, groups[slot]).add_(biases.weight[slot]);
  }
  return outputs;
}

void Experts::GroupedLinear::AddWeightGradients(const at::Tensor& inputs,
                                                const kernels::RowGroups& groups,
                                                const at::Tensor& gradient) const {
  kernels::AddGroupedWeightGradient(gradient, inputs, groups,
                                    weights.gradient.narrow(0, 0, groups.size()));
  for (int64_t slot = 0; biases.weight.defined() && slot < groups.size(); ++slot) {
    if (!groups[slot].empty())
      kernels::AddColumnSums(params::ViewOf(gradient, groups[slot]), biases.gradient[slot]);
  }
}

at::Tensor Experts::GroupedLinear::InputGradient(const kernels::RowGroups& groups,
                                                 const at::Tensor& gradient) const {
  return kernels::GroupedMatmul(gradient, weights.weight.narrow(0, 0, groups.size()), groups);
}

}  // namespace ballast::model
