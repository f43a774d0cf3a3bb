#include "worker/trainer/model/layers/mlp.h"

#include <utility>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

Mlp::Mlp(const params::ParameterStore& store, const std::string& name, const ModelConfig& config,
         int layer, distributed::TensorParallelGroup group)
    : fc1_(store, name + ".fc1", group),
      fc2_(store, name + ".fc2", group),
      activation_(config.activation()),
      recompute_activation_(config.layers_recomputing_activation.contains(layer)) {}

at::Tensor Mlp::Forward(const at::Tensor& input) const {
  const tracing::Span span("mlp", {"rows", input.size(0)});
  const at::Tensor x = input.detach();
  // [rows, ffn / tp], or twice as wide with SwiGLU.
  at::Tensor intermediate = fc1_.ForwardNoGrad(x, x.scalar_type());
  at::Tensor activated = kernels::Activate(activation_, intermediate);  // [rows, ffn / tp]
  at::Tensor output = fc2_.ForwardNoGrad(activated, x.scalar_type());
  if (recompute_activation_) activated.reset();

  return Attach(input, std::move(output),
                [this, x, intermediate = std::move(intermediate),
                 activated = std::move(activated)](const at::Tensor& output_gradient) mutable {
                  const tracing::Span backward("mlp backward", {"rows", x.size(0)});
                  if (!activated.defined())
                    activated = kernels::Activate(activation_, intermediate);
                  at::Tensor gradient = fc2_.Backward(activated, output_gradient);
                  activated.reset();
                  kernels::ActivateBackwardInPlace(activation_, intermediate, gradient);
                  gradient = std::move(intermediate);
                  return fc1_.Backward(x, gradient);
                });
}

}  // namespace ballast::model
