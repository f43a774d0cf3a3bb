#include "worker/trainer/kernels/cuda/launch/launch.h"

#include <cuda_runtime.h>

#include <string>

#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast::kernels::cuda {
namespace {

// The thread that bodies/thread.h describes.
struct GpuThread {
  static constexpr unsigned kAllLanes = 0xFFFFFFFF;

  BALLAST_INLINE int index() const { return static_cast<int>(threadIdx.x); }
  BALLAST_INLINE int threads() const { return static_cast<int>(blockDim.x); }
  BALLAST_INLINE int64_t block() const { return blockIdx.x; }
  BALLAST_INLINE int64_t blocks() const { return gridDim.x; }
  BALLAST_INLINE void Barrier() const { __syncthreads(); }
  BALLAST_INLINE uint32_t Ballot(bool vote) const { return __ballot_sync(kAllLanes, vote); }

  template <typename Number>
  BALLAST_INLINE Number ShuffleXor(Number value, int mask) const {
    return __shfl_xor_sync(kAllLanes, value, mask);
  }

  BALLAST_INLINE void* Shared() const {
    __shared__ int64_t memory[kSharedBytes / sizeof(int64_t)];
    return memory;
  }

  BALLAST_INLINE void AtomicAdd(int64_t* word, int64_t value) const {
    atomicAdd(reinterpret_cast<unsigned long long*>(word), static_cast<unsigned long long>(value));
  }
};

template <typename Body>
__global__ void __launch_bounds__(Body::kMostThreads) RunKernel(const Body body) {
  GpuThread thread;
  body.Run(thread);
}

struct Launcher {
  template <typename Body>
  void operator()(const Body& body) const {
    const Grid grid = body.grid();
    RunKernel<<<static_cast<unsigned>(grid.blocks), grid.threads, 0, cudaStreamLegacy>>>(body);
  }
};

}  // namespace

void LaunchOnGpu(const Kernel& kernel) {
  std::visit(Launcher(), kernel);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw GpuError(std::string("A kernel did not start: ") + cudaGetErrorString(error));
  }
}

}  // namespace ballast::kernels::cuda
