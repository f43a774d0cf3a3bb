#include "worker/trainer/model/moe/dispatch.h"

#include <ATen/ops/empty.h>

#include <utility>

#include "worker/trainer/kernels/permute.h"

namespace ballast::model {

at::Tensor ExpertBatch::Permuted(const at::Tensor& by_token, const at::Tensor& factors) const {
  at::Tensor permuted = at::empty({rows, by_token.size(1)}, by_token.options());
  kernels::Permute(by_token, permutation.row_of, factors, permuted);
  return permuted;
}

at::Tensor Combined(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights) {
  at::Tensor sums = at::empty({row_of.size(0), rows.size(1)}, rows.options());
  kernels::Combine(rows, row_of, weights, sums);
  return sums;
}

at::Tensor LocalDispatch::Combine(at::Tensor outputs) {
  outputs_ = std::move(outputs);
  return Combined(outputs_, batch_.permutation.row_of, batch_.weights);
}

at::Tensor LocalDispatch::CombineBackward(const at::Tensor& gradient) {
  gradients_.weights = kernels::RowDots(outputs_, batch_.permutation.row_of, gradient);
  outputs_.reset();
  return batch_.Permuted(gradient, batch_.weights);
}

void LocalDispatch::StartReturningGradients(at::Tensor input_gradient) {
  gradients_.hidden = Combined(input_gradient, batch_.permutation.row_of, {});
  batch_ = {};
}

}  // namespace ballast::model
