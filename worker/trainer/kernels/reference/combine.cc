#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {
namespace {

// Gathers each token's rows, as fp32 [tokens, top_k, width].
at::Tensor RowsByToken(const at::Tensor& rows, const at::Tensor& row_of) {
  return rows.index_select(0, row_of.flatten()).unflatten(0, row_of.sizes()).to(at::kFloat);
}

}  // namespace

at::Tensor Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights) {
  const at::Tensor chosen = RowsByToken(rows, row_of);
  return (weights.defined() ? chosen * weights.unsqueeze(2) : chosen).sum(1).type_as(rows);
}

CombineGradients CombineBackward(const at::Tensor& rows, const at::Tensor& row_of,
                                 const at::Tensor& weights, const at::Tensor& output_gradient) {
  CombineGradients gradients{at::empty(rows.sizes(), rows.options()),
                             at::empty(weights.sizes(), weights.options())};
  const at::Tensor gradient = output_gradient.to(at::kFloat).unsqueeze(1);
  gradients.rows.index_copy_(0, row_of.flatten(),
                             (gradient * weights.unsqueeze(2)).flatten(0, 1).type_as(rows));
  gradients.weights.copy_((gradient * RowsByToken(rows, row_of)).sum(2));
  return gradients;
}

}  // namespace ballast::kernels::reference
