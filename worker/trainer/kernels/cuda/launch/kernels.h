#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "worker/trainer/kernels/arrays/adamw_arrays.h"

// All that calls CUDA's runtime directly. A build without CUDA has `absent.cc` in its place.
namespace ballast::kernels::cuda {

// The GPU or its driver failed. Another attempt may not meet that.
class GpuError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Gpu {
  std::string name;
  int64_t memory_bytes = 0;
};

struct Gpus {
  std::vector<Gpu> usable;  // By CUDA's index.
  std::string why_none;     // With the fix.
};

Gpus FindGpus();

// Queues the update of `count` elements on the current GPU's default stream, which is where the
// trainer computes.
void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t count);

}  // namespace ballast::kernels::cuda
