#include <ATen/ops/empty.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/cuda/sums.h"

namespace ballast::kernels::cuda {
namespace {

NormRows NormRowsOf(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight) {
  return {DeviceArray(input),
          DeviceArray(weight),
          input.numel() / weight.numel(),
          weight.numel(),
          static_cast<float>(spec.epsilon),
          spec.centered()};
}

}  // namespace

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias) {
  at::Tensor output = at::empty(input.sizes(), input.options());
  Launch(input.device(),
         NormKernel{NormRowsOf(spec, input, weight), DeviceArray(bias), DeviceArray(output)});
  return output;
}

at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient) {
  const NormRows rows = NormRowsOf(spec, input, weight);
  at::Tensor input_gradient = at::empty(input.sizes(), input.options());
  const at::Tensor storage = at::empty({rows.rows, 2}, input.options().dtype(at::kFloat));
  auto* const moments = reinterpret_cast<RowMoments*>(DevicePointer<float>(storage));
  Launch(input.device(), NormBackwardKernel{rows, DeviceArray(output_gradient),
                                            DeviceArray(input_gradient), moments});
  if (weight_gradient.defined())
    AddWeightedColumnSums(output_gradient, input, moments, weight_gradient);
  if (bias_gradient.defined()) AddColumnSums(output_gradient, bias_gradient);
  return input_gradient;
}

}  // namespace ballast::kernels::cuda
