#include "worker/trainer/model/layers/norm.h"

#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

Norm::Norm(const params::ParameterStore& store, const std::string& name, const ModelConfig& config)
    : spec_{config.shape.norm, config.norm_epsilon},
      adds_one_(config.shape.gains_less_one),
      weight_(store.Get(name + ".weight")),
      bias_(store.Find(name + ".bias")) {}

// The sum is in fp32, since bf16 would round a small weight away.
at::Tensor Norm::Gain() const {
  return adds_one_ ? weight_.weight().to(at::kFloat).add(1) : weight_.weight();
}

at::Tensor Norm::Forward(const at::Tensor& input) const {
  const at::Tensor x = input.detach();
  const params::WeightsInUse in_use({&weight_, &bias_});
  return Attach(input, kernels::Normalize(spec_, x, Gain(), bias_.weight()),
                [this, x](const at::Tensor& gradient) {
                  const params::WeightsInUse in_use_again({&weight_});
                  // All ranks must open them in one order, and C++ leaves that of arguments open.
                  const at::Tensor& weight_gradient = weight_.OpenGradient();
                  at::Tensor input_gradient = kernels::NormalizeBackward(
                      spec_, x, Gain(), gradient, weight_gradient, bias_.OpenGradient());
                  weight_.GradientDone();
                  bias_.GradientDone();
                  return input_gradient;
                });
}

}  // namespace ballast::model
