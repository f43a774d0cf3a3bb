#include "worker/trainer/model/layers/norm.h"

#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

Norm::Norm(const params::ParameterStore& store, const std::string& name, const ModelConfig& config)
    : spec_{config.shape.norm, config.norm_epsilon},
      weight_(store.Get(name + ".weight")),
      bias_(store.Find(name + ".bias")) {}

at::Tensor Norm::Forward(const at::Tensor& input) const {
  const at::Tensor x = input.detach();
  // All ranks must use the weight before the bias, and C++ leaves the order of arguments open.
  const at::Tensor& weight = weight_.WaitForWeight();
  return Attach(input, kernels::Normalize(spec_, x, weight, bias_.WaitForWeight()),
                [this, x](const at::Tensor& gradient) {
                  at::Tensor input_gradient = kernels::NormalizeBackward(
                      spec_, x, weight_.weight(), gradient, weight_.gradient(), bias_.gradient());
                  weight_.GradientDone();
                  bias_.GradientDone();
                  return input_gradient;
                });
}

}  // namespace ballast::model
