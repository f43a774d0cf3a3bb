#include "worker/trainer/model/layers/dropout.h"

#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

at::Tensor DropoutLayer::AddToResidual(const at::Tensor& branch, const at::Tensor& residual,
                                       const ForwardContext& context) const {
  const kernels::Dropout mask = MaskOf(context, context.first_row);
  return Attach({branch, residual}, {kernels::DropoutAdd(mask, branch.detach(), residual.detach())},
                [mask](const Tensors& gradients) {
                  return Tensors{kernels::DropoutAdd(mask, gradients[0], {}), gradients[0]};
                })
      .front();
}

}  // namespace ballast::model
