#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/kernels/cuda/ops.h"

namespace ballast::kernels::cuda {

void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step) {
  const auto addressable = [](const StateTensor& state) {
    return StateTensor{Addressable(state.values), Addressable(state.bases), state.is_signed};
  };
  PartTable<AdamWKernel::Part> table;
  for (const AdamWTensors& own : tensors) {
    const auto& [weight, master, residual] = own.weights;
    table.Add(weight.numel(),
              ArraysOf({{Addressable(weight), Addressable(master), Addressable(residual)},
                        Addressable(own.gradient),
                        addressable(own.first_moment),
                        addressable(own.second_moment),
                        Addressable(own.ema)}),
              ConstantsOf(own, step));
  }
  const at::Device device = tensors.front().gradient.device();
  Launch(device, AdamWKernel{table.OnDevice(device), table.size(), table.tiles()});
}

}  // namespace ballast::kernels::cuda
