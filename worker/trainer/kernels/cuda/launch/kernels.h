#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

// Everything that calls CUDA's runtime directly. A build without CUDA has `absent.cc` in its place.
namespace ballast::kernels::cuda {

// The GPU or its driver failed. A restart of the job may succeed.
class GpuError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Gpu {
  std::string name;
  int64_t memory_bytes = 0;
};

struct Gpus {
  std::vector<Gpu> usable;  // In the order of CUDA's device indices.
  std::string why_none;     // If none is usable, this gives the cause and the fix.
};

Gpus FindGpus();

// Returns that of the calling thread's current GPU, as 90 for 9.0.
int CurrentComputeCapability();

// Page-locked host memory. It returns null if there is no more. `bytes` must be above 0.
void* AllocatePinned(int64_t bytes);
void FreePinned(void* memory);

}  // namespace ballast::kernels::cuda
