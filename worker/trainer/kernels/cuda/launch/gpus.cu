#include <cuda_runtime.h>

#include <string>

#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast::kernels::cuda {

Gpus FindGpus() {
  // GPUs of a lower compute capability cannot compute in bf16.
  constexpr int kOldestGeneration = 8;
  const auto none = [](const std::string& cause) {
    return Gpus{{},
                "CUDA finds no GPU (" + cause +
                    "). Check nvidia-smi, that the driver supports CUDA " +
                    std::to_string(CUDART_VERSION / 1000) + ", and CUDA_VISIBLE_DEVICES."};
  };
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return none(cudaGetErrorString(error));
  }
  Gpus gpus;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    if (const cudaError_t error = cudaGetDeviceProperties(&properties, index);
        error != cudaSuccess) {
      return none(cudaGetErrorString(error));
    }
    if (properties.major < kOldestGeneration) {
      return {{},
              "GPU " + std::to_string(index) + ", " + properties.name +
                  ", is older than an A100. Leave it out of CUDA_VISIBLE_DEVICES."};
    }
    gpus.usable.push_back({properties.name, static_cast<int64_t>(properties.totalGlobalMem)});
  }
  return count > 0 ? gpus : none("none is visible");
}

int CurrentComputeCapability() {
  int index = 0;
  int major = 0;
  int minor = 0;
  if (cudaGetDevice(&index) != cudaSuccess ||
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index) != cudaSuccess ||
      cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index) != cudaSuccess) {
    throw GpuError(std::string("The GPU does not answer: ") +
                   cudaGetErrorString(cudaGetLastError()));
  }
  return 10 * major + minor;
}

void* AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  if (cudaHostAlloc(&memory, bytes, cudaHostAllocDefault) == cudaSuccess) return memory;
  const cudaError_t error = cudaGetLastError();
  if (error == cudaErrorMemoryAllocation) return nullptr;
  throw GpuError(std::string("The GPU does not answer: ") + cudaGetErrorString(error));
}

void FreePinned(void* memory) { cudaFreeHost(memory); }

}  // namespace ballast::kernels::cuda
