#include <cuda_runtime.h>

#include <string>

#include "worker/trainer/kernels/cuda/launch/adamw_element.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast::kernels::cuda {
namespace {

// A warp takes one block of elements, and so finds its highest level without shared memory.
constexpr int kWarp = 32;
constexpr int kPerThread = layout::kBlockElements / kWarp;
constexpr int kThreads = 256;

// Every lane of the warp calls it, also one that is past the end.
__device__ void StoreFp8Block(const Fp8Level (&levels)[kPerThread], const RawStateTensor& moment,
                              bool is_signed, int64_t first, int64_t count) {
  if (moment.format != layout::StateFormat::kFp8) return;
  int32_t highest = 0;
  for (const Fp8Level& own : levels) highest = max(highest, own.level);
  __syncwarp();  // All lanes have read the old base.
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    highest = max(highest, __shfl_xor_sync(0xFFFFFFFF, highest, distance));
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (first + i * kWarp < count)
      StoreFp8(levels[i], highest, moment, is_signed, first + i * kWarp);
  }
}

__global__ void __launch_bounds__(kThreads)
    UpdateBlocks(const AdamWArrays arrays, const AdamWConstants constants, int64_t count) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t first = thread / kWarp * layout::kBlockElements + thread % kWarp;
  Fp8Level firsts[kPerThread];
  Fp8Level seconds[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (first + i * kWarp >= count) continue;
    const Fp8Levels levels = UpdateElement(arrays, constants, first + i * kWarp);
    firsts[i] = levels.first;
    seconds[i] = levels.second;
  }
  StoreFp8Block(firsts, arrays.first_moment, true, first, count);
  StoreFp8Block(seconds, arrays.second_moment, false, first, count);
}

}  // namespace

void LaunchAdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t count) {
  if (count == 0) return;
  const auto grid = static_cast<unsigned>(layout::CeilDiv(count, kThreads * kPerThread));
  UpdateBlocks<<<grid, kThreads, 0, cudaStreamLegacy>>>(arrays, constants, count);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw GpuError(std::string("The AdamW kernel did not start: ") + cudaGetErrorString(error));
  }
}

}  // namespace ballast::kernels::cuda
