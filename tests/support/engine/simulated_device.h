#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>

#include "tests/support/engine/emulator.h"

namespace ballast::simulated {

// A device for machines without a GPU. It computes on the CPU, at once, and is as strict as CUDA:
// an operation refuses tensors from two devices, host code that reads its memory crashes, and new
// memory holds NaNs. Ballast's own kernels run in emulator.h, and CUDA's operators in
// cuda_operators.h.

// The first call makes it libtorch's accelerator, in place of CUDA.
c10::Device Device();

// Returns a CPU tensor that shares the tensor's memory.
at::Tensor OnHost(const at::Tensor& tensor);

// What the calling thread has asked of the device so far.
struct Counts {
  int64_t launches = 0;  // Kernels, operators and copies.
  int64_t waits = 0;     // The calls that would have synchronized the host with a GPU.
  std::map<std::string, int64_t> by_operator;
};
Counts CountsSoFar();

// While an instance exists, the device is another GPU than an H100 whose threads ascend.
class ScopedGpu {
 public:
  ScopedGpu(int compute_capability, ThreadOrder order);
  ScopedGpu(const ScopedGpu&) = delete;
  ScopedGpu& operator=(const ScopedGpu&) = delete;
  ~ScopedGpu();
};

}  // namespace ballast::simulated
