#include "worker/trainer/kernels/cuda/device.h"

#include <variant>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"
#include "worker/trainer/kernels/cuda/launch/launch.h"

namespace ballast::kernels::cuda {

StandIn& TheStandIn() {
  static StandIn stand_in;
  return stand_in;
}

int ComputeCapability(at::Device device) {
  return device.is_cuda() ? CurrentComputeCapability() : TheStandIn().compute_capability;
}

void Launch(at::Device device, const Kernel& kernel) {
  const Grid grid = std::visit([](const auto& body) { return body.grid(); }, kernel);
  if (grid.blocks == 0) return;
  TORCH_CHECK(grid.blocks <= INT32_MAX, "A kernel got too many elements for one launch");
  TORCH_CHECK(base::CurrentStream(device).id() == 0, "Ballast's kernels run on the default stream");
  device.is_cuda() ? LaunchOnGpu(kernel) : TheStandIn().launch(kernel);
}

at::Tensor Addressable(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cuda()) return tensor;
  TORCH_CHECK(!tensor.is_cpu(), "A GPU's kernel got a tensor on the host");
  return TheStandIn().addressable(tensor);
}

at::Tensor Upload(const void* bytes, int64_t count, at::Device device) {
  return base::ToDevice(at::from_blob(const_cast<void*>(bytes), {count}, at::kByte), device);
}

at::Tensor PinnedZeros(int64_t count, at::ScalarType type, at::Device device) {
  if (count == 0) return at::empty({0}, type);
  if (!device.is_cuda()) return at::zeros({count}, at::dtype(type).pinned_memory(true));
  const int64_t bytes = count * static_cast<int64_t>(at::elementSize(type));
  void* const memory = AllocatePinned(bytes);
  TORCH_CHECK_WITH(OutOfMemoryError, memory != nullptr, "The host cannot pin ", bytes,
                   " more bytes for offloaded optimizer state. Give the worker more memory, or "
                   "lower --optimizer-offload-fraction.");
  return at::from_blob(memory, {count}, FreePinned, type).zero_();
}

}  // namespace ballast::kernels::cuda
