#pragma once

#include <ATen/core/Tensor.h>

// The operations in kernels/ each choose one of three back ends. The reference back end is written
// in ATen, runs on any device and is the oracle of the tests. The CPU back end has fused,
// vectorized kernels. The CUDA back end has libtorch's fused operators, and kernels of its own.
//
// No operation records an autograd graph. Pass them detached, contiguous fp32 or bf16 tensors.
namespace ballast::kernels {

// Exactly one of these holds for a tensor, unless a `ScopedReferenceBackend` exists.
bool UsesCpuBackend(const at::Tensor& tensor);
bool UsesCudaBackend(const at::Tensor& tensor);

// Returns the function of the back end that `tensor` uses.
template <typename Function>
Function* Choose(const at::Tensor& tensor, Function* cpu, Function* cuda, Function* reference) {
  if (UsesCpuBackend(tensor)) return cpu;
  return UsesCudaBackend(tensor) ? cuda : reference;
}

// While an instance exists, all threads use the reference back end.
class ScopedReferenceBackend {
 public:
  ScopedReferenceBackend();
  ScopedReferenceBackend(const ScopedReferenceBackend&) = delete;
  ScopedReferenceBackend& operator=(const ScopedReferenceBackend&) = delete;
  ~ScopedReferenceBackend();
};

}  // namespace ballast::kernels
