#pragma once

#include <ATen/core/Tensor.h>

// The operations in kernels/ each choose one of three back ends. The reference back end is written
// in ATen, runs on any device and is the oracle of the tests. The CPU back end has fused,
// vectorized kernels. The CUDA back end has the few operations that are worth a special path on a
// GPU.
//
// No operation records an autograd graph. Pass them detached, contiguous fp32 or bf16 tensors.
namespace ballast::kernels {

// Exactly one of these holds for a tensor, unless a `ScopedReferenceBackend` exists.
bool UsesCpuBackend(const at::Tensor& tensor);
bool UsesCudaBackend(const at::Tensor& tensor);

// While an instance exists, all threads use the reference back end.
class ScopedReferenceBackend {
 public:
  ScopedReferenceBackend();
  ScopedReferenceBackend(const ScopedReferenceBackend&) = delete;
  ScopedReferenceBackend& operator=(const ScopedReferenceBackend&) = delete;
  ~ScopedReferenceBackend();
};

}  // namespace ballast::kernels
