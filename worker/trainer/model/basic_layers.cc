#include "worker/trainer/model/basic_layers.h"

#include <utility>

#include "worker/trainer/kernels/product.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/model/graph.h"

namespace ballast::model {

Linear::Linear(const ParameterStore& store, const std::string& name)
    : weight_(store.Get(name + ".weight")), bias_(store.Find(name + ".bias")) {}

at::Tensor Linear::Forward(const at::Tensor& input) const {
  return Record(input, input.scalar_type());
}

at::Tensor Linear::ForwardInFp32(const at::Tensor& input) const {
  return Record(input, at::kFloat);
}

at::Tensor Linear::Record(const at::Tensor& input, at::ScalarType type) const {
  const at::Tensor x = input.detach();
  return Attach(input, Apply(x, type),
                [this, x](const at::Tensor& gradient) { return Backward(x, gradient); });
}

at::Tensor Linear::Apply(const at::Tensor& input, at::ScalarType type) const {
  at::Tensor output = kernels::Multiply(input, weight_.Use().to(type).t(), type);
  if (bias_) output.add_(bias_.Use());
  return output;
}

at::Tensor Linear::Backward(const at::Tensor& input, const at::Tensor& output_gradient) const {
  kernels::Multiply(output_gradient.t(), input, weight_.gradient(), kernels::Into::kAdd);
  weight_.GradientDone();
  if (bias_) {
    kernels::AddColumnSums(output_gradient, bias_.gradient());
    bias_.GradientDone();
  }
  return kernels::Multiply(output_gradient, weight_.weight(), input.scalar_type());
}

Norm::Norm(const ParameterStore& store, const std::string& name, const ModelConfig& config)
    : spec_{config.shape.norm, config.norm_epsilon},
      weight_(store.Get(name + ".weight")),
      bias_(store.Find(name + ".bias")) {}

at::Tensor Norm::Forward(const at::Tensor& input) const {
  const at::Tensor x = input.detach();
  const at::Tensor& weight = weight_.Use();  // Before the bias, whatever the compiler's order.
  return Attach(input, kernels::Normalize(spec_, x, weight, bias_.Use()),
                [this, x](const at::Tensor& gradient) {
                  at::Tensor input_gradient = kernels::NormalizeBackward(
                      spec_, x, weight_.weight(), gradient, weight_.gradient(), bias_.gradient());
                  weight_.GradientDone();
                  bias_.GradientDone();
                  return input_gradient;
                });
}

at::Tensor DropoutSite::AddToResidual(const at::Tensor& branch, const at::Tensor& residual,
                                      const Pass& pass) const {
  const kernels::Dropout mask = MaskOf(pass);
  return Attach({branch, residual}, {kernels::DropoutAdd(mask, branch.detach(), residual.detach())},
                [mask](const Tensors& gradients) {
                  return Tensors{kernels::DropoutAdd(mask, gradients[0], {}), gradients[0]};
                })
      .front();
}

Embedding::Embedding(const ParameterStore& store, const ModelConfig& config)
    : words_(store.Get("embedding.weight")),
      positions_(store.Find("positions.weight")),
      dropout_(config, "embedding", config.hidden_dropout) {}

at::Tensor Embedding::Forward(const at::Tensor& tokens, const Pass& pass) const {
  const at::Tensor ids = tokens.flatten();
  const int64_t sequence = pass.sequence;
  const at::Tensor hidden = words_.Use().index_select(0, ids);
  if (positions_) hidden.unflatten(0, {-1, sequence}).add_(positions_.Use().narrow(0, 0, sequence));
  const kernels::Dropout mask = dropout_.MaskOf(pass);
  return AttachSource(
      kernels::DropoutAdd(mask, hidden, {}), [this, ids, sequence, mask](const at::Tensor& output) {
        const at::Tensor gradient = kernels::DropoutAdd(mask, output, {});
        kernels::AddRowsAt(gradient, ids, words_.gradient());
        words_.GradientDone();
        if (!positions_) return;
        kernels::AddColumnSums(gradient.view({-1, sequence * gradient.size(1)}),
                               positions_.gradient().narrow(0, 0, sequence).flatten());
        positions_.GradientDone();
      });
}

}  // namespace ballast::model
