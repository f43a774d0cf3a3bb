#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cuda/bodies/kernel.h"

// What the CUDA back end needs of a device in order to run its own kernels.
namespace ballast::kernels::cuda {

// What takes a GPU's place for tensors on any other device than the CPU and CUDA. The tests'
// simulated device sets it.
struct StandIn {
  void (*launch)(const Kernel&) = nullptr;
  at::Tensor (*addressable)(const at::Tensor&) = nullptr;  // A view that its kernels can read.
  int compute_capability = 0;
};
StandIn& TheStandIn();

// Returns the device's compute capability, as 90 for 9.0.
int ComputeCapability(at::Device device);

// Hopper and the data-centre Blackwell. Only they have libtorch's grouped GEMM, and on them cuDNN's
// attention beats FlashAttention 2.
inline bool IsHopperClass(at::Device device) {
  const int major = ComputeCapability(device) / 10;
  return major == 9 || major == 10;
}

// Queues a kernel, unless its grid is empty.
void Launch(at::Device device, const Kernel& kernel);

// Returns the tensor whose address a kernel is to get. It throws for a tensor on the host.
at::Tensor Addressable(const at::Tensor& tensor);

inline Array DeviceArray(const at::Tensor& tensor) { return ArrayOf(Addressable(tensor)); }

// Returns the elements of a contiguous tensor, or null for an undefined one.
template <typename Element>
Element* DevicePointer(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  TORCH_CHECK(tensor.is_contiguous(), "A kernel got strides ", tensor.strides());
  return Addressable(tensor).data_ptr<Element>();
}

// Copies bytes to the device without blocking the host.
at::Tensor Upload(const void* bytes, int64_t count, at::Device device);

// Returns zeros in host memory that is pinned for the device. libtorch's own allocator would round
// the size up to a power of two.
at::Tensor PinnedZeros(int64_t count, at::ScalarType type, at::Device device);

// The tensors of a multi-tensor kernel, whose `Part` begins with its `first_tile` and its `count`.
template <typename Part>
class PartTable {
 public:
  template <typename... Fields>
  void Add(int64_t count, const Fields&... fields) {
    if (count == 0) return;
    parts_.push_back({tiles_, count, fields...});
    tiles_ += layout::CeilDiv(count, kTileElements);
  }

  int64_t size() const { return std::ssize(parts_); }
  int64_t tiles() const { return tiles_; }

  // The result is valid for the kernels that are queued while this table exists.
  const Part* OnDevice(at::Device device) {
    uploaded_ = Upload(parts_.data(), size() * sizeof(Part), device);
    return reinterpret_cast<const Part*>(DevicePointer<uint8_t>(uploaded_));
  }

 private:
  std::vector<Part> parts_;
  int64_t tiles_ = 0;
  at::Tensor uploaded_;
};

}  // namespace ballast::kernels::cuda
