#include "worker/trainer/model/moe/experts.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/activation.h"

namespace ballast::model {

Experts::Experts(const params::ExpertSlots& slots, const ModelConfig& config, int layer)
    : fc1_(slots, "fc1"),
      fc2_(slots, "fc2"),
      activation_(config.activation()),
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
  at::Tensor down_gradient = fc2_.AddWeightGradients(saved.activated, groups, output_gradient);
  saved.activated.reset();
  kernels::ActivateBackwardInPlace(activation_, saved.intermediate,
                                   fc2_.InputGradient(groups, output_gradient, down_gradient));
  output_gradient.reset();
  const at::Tensor& intermediate_gradient = saved.intermediate;
  down_gradient = fc1_.AddWeightGradients(inputs(), groups, intermediate_gradient);
  return fc1_.InputGradient(groups, intermediate_gradient, down_gradient);
}

}  // namespace ballast::model
