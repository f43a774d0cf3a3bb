#include "worker/trainer/model/layers/basic_layers.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <utility>

#include "worker/trainer/kernels/matmul.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

Linear::Linear(const params::ParameterStore& store, const std::string& name,
               distributed::TensorParallelGroup group)
    : weight_(store.Get(name + ".weight")), bias_(store.Find(name + ".bias")) {
  if (weight_.split() == layout::TensorSplit::kColumnParallel) input_side_ = group;
  if (weight_.split() == layout::TensorSplit::kRowParallel) output_side_ = group;
}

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
  at::Tensor output = output_side_.ReduceScatterOrAllReduce(
      kernels::Matmul(input_side_.AllGatherSequence(input), weight_.Use().to(type).t(), type));
  if (bias_) output.add_(bias_.Use());
  return output;
}

at::Tensor Linear::Backward(const at::Tensor& input, const at::Tensor& output_gradient) const {
  // The input is gathered again, so that only its own rows were kept.
  const at::Tensor gradient = output_side_.AllGatherSequence(output_gradient);
  kernels::Matmul(gradient.t(), input_side_.AllGatherSequence(input), weight_.gradient(),
                  kernels::Into::kAdd);
  weight_.GradientDone();
  if (bias_) {
    kernels::AddColumnSums(output_gradient, bias_.gradient());
    bias_.GradientDone();
  }
  return input_side_.ReduceScatterOrAllReduce(
      kernels::Matmul(gradient, weight_.weight(), input.scalar_type()));
}

Norm::Norm(const params::ParameterStore& store, const std::string& name, const ModelConfig& config)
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
                                      const ForwardContext& context) const {
  const kernels::Dropout mask = MaskOf(context, context.first_row);
  return Attach({branch, residual}, {kernels::DropoutAdd(mask, branch.detach(), residual.detach())},
                [mask](const Tensors& gradients) {
                  return Tensors{kernels::DropoutAdd(mask, gradients[0], {}), gradients[0]};
                })
      .front();
}

Embedding::Embedding(const params::ParameterStore& store, const ModelConfig& config,
                     distributed::TensorParallelGroup group)
    : group_(group),
      vocabulary_(group.Shard(config.shape.vocabulary)),
      scales_(config.scales),
      words_(store.Get("embedding.weight")),
      positions_(store.Find("positions.weight")),
      dropout_(config, "embedding", config.hidden_dropout) {}

at::Tensor Embedding::Forward(const at::Tensor& tokens, const ForwardContext& context) const {
  at::Tensor ids = tokens.flatten();
  at::Tensor foreign;  // Another rank's ids look up some row, and count for nothing.
  if (group_.size() > 1) {
    const at::Tensor local = ids - vocabulary_.begin;
    ids = local.clamp(0, vocabulary_.size() - 1);
    foreign = (ids != local).unsqueeze(1);
  }
  const auto own_only = [foreign](const at::Tensor& rows) {
    return foreign.defined() ? rows.masked_fill(foreign, 0) : rows;
  };
  const auto scaled = [](const at::Tensor& rows, double scale) {
    return scale == 1 ? rows : rows * scale;
  };
  const at::Tensor hidden = scaled(
      group_.ReduceScatterOrAllReduce(own_only(words_.Use().index_select(0, ids))), scales_.words);
  at::Tensor places;
  if (positions_) {
    places =
        (context.positions.defined() ? context.positions
                                     : at::arange(ids.numel(), ids.options()) % context.sequence)
            .narrow(0, context.first_row, hidden.size(0));
    hidden.add_(positions_.Use().index_select(0, places));
  }
  const kernels::Dropout mask = dropout_.MaskOf(context, context.first_row);
  return AttachSource(kernels::DropoutAdd(mask, scaled(hidden, scales_.embedding), {}),
                      [this, ids, own_only, scaled, places, mask](const at::Tensor& output) {
                        const at::Tensor gradient =
                            scaled(kernels::DropoutAdd(mask, output, {}), scales_.embedding);
                        kernels::AddRowsAt(
                            own_only(group_.AllGatherSequence(scaled(gradient, scales_.words))),
                            ids, words_.gradient());
                        words_.GradientDone();
                        if (!positions_) return;
                        kernels::AddRowsAt(gradient, places, positions_.gradient());
                        positions_.GradientDone();
                      });
}

}  // namespace ballast::model
