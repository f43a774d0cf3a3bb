#include <ATen/ops/empty.h>

#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"

namespace ballast::kernels::cuda {

at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input) {
  const MatrixPacks packs{input.size(0), input.size(1) / layout::InputsPerOutput(activation.kind)};
  at::Tensor output = at::empty({packs.rows, packs.width}, input.options());
  Launch(input.device(),
         ActivationKernel<false>{activation, packs, DeviceArray(input), DeviceArray(output)});
  return output;
}

void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient) {
  Launch(input.device(), ActivationKernel<true>{activation,
                                                {input.size(0), output_gradient.size(1)},
                                                DeviceArray(input),
                                                DeviceArray(output_gradient)});
}

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual) {
  at::Tensor output = at::empty(input.sizes(), input.options());
  const RowDropout any_row = dropout.Row(0);
  Launch(input.device(), DropoutAddKernel{{input.size(0), input.size(1)},
                                          {dropout.key, any_row.threshold, any_row.scale},
                                          dropout.first_row,
                                          DeviceArray(input),
                                          DeviceArray(residual),
                                          DeviceArray(output)});
  return output;
}

at::Tensor RotateHalves(const RopeTable& table, const at::Tensor& input, float direction,
                        const at::Tensor& positions) {
  at::Tensor output = at::empty(input.sizes(), input.options());
  Launch(input.device(), RopeKernel{{input.numel() / input.size(3), input.size(3) / 2},
                                    input.size(2),
                                    input.size(1),
                                    DevicePointer<int64_t>(positions),
                                    DeviceArray(table.cosines),
                                    DeviceArray(table.sines),
                                    direction,
                                    DeviceArray(input),
                                    DeviceArray(output)});
  return output;
}

}  // namespace ballast::kernels::cuda
