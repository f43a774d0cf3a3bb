#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "layout/range.h"

#ifdef __CUDACC__
#define BALLAST_INLINE __device__ __forceinline__
#define BALLAST_UNROLL _Pragma("unroll")
#else
#define BALLAST_INLINE inline
#define BALLAST_UNROLL
#endif

// The bodies of Ballast's own GPU kernels. They are standard C++, which nvcc compiles for the GPU
// and the tests run on the CPU. A kernel is a struct of its arguments with `kMostThreads`, a bound
// on its block's size, `grid()`, and `Run(thread)`. The thread has these members:
//
//   index(), threads()       threadIdx.x and blockDim.x
//   block(), blocks()        blockIdx.x and gridDim.x
//   Barrier()                __syncthreads, which every thread of the block must reach
//   ShuffleXor(value, mask)  __shfl_xor_sync, which every lane of the warp must reach
//   Ballot(vote)             __ballot_sync, likewise
//   Shared()                 the block's `kSharedBytes` of shared memory
//   AtomicAdd(word, value)   atomicAdd of int64. Integers keep a result independent of the order
namespace ballast::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kSharedBytes = 2048;

struct Grid {
  int64_t blocks = 0;
  int threads = 0;  // In each block. It is a multiple of `kWarp`.
};

// Returns the size of a block for `count` threads' work.
constexpr int ThreadsFor(int64_t count, int most = kBlockThreads) {
  return static_cast<int>(std::clamp<int64_t>(layout::RoundUp(count, kWarp), kWarp, most));
}

// Returns a grid of at least `count` threads.
constexpr Grid GridOf(int64_t count) {
  return {layout::CeilDiv(count, ThreadsFor(count)), ThreadsFor(count)};
}

template <typename Thread>
BALLAST_INLINE int64_t IndexInGrid(const Thread& thread) {
  return thread.block() * thread.threads() + thread.index();
}

// A team is some adjacent lanes of a warp that share a row. Returns its size, a power of two, for a
// row of `count` lanes' work.
constexpr int TeamFor(int64_t count) {
  int lanes = 1;
  while (lanes < count && lanes < kWarp) lanes *= 2;
  return lanes;
}

// Device code has no std::bit_cast in every version of nvcc.
template <typename To, typename From>
BALLAST_INLINE To BitsAs(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct Plus {
  template <typename Number>
  constexpr Number operator()(Number a, Number b) const {
    return a + b;
  }
};

struct Larger {
  template <typename Number>
  constexpr Number operator()(Number a, Number b) const {
    return b > a ? b : a;
  }
};

// Reduces over each team of `lanes`, and gives all its lanes the result. The whole warp calls it.
template <typename Thread, typename Number, typename Operation>
BALLAST_INLINE Number ReduceInTeam(Thread& thread, int lanes, Number value, Operation operation) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = operation(value, thread.ShuffleXor(value, distance));
  }
  return value;
}

// Reduces over the block, and gives all its threads the result. It overwrites shared memory.
template <typename Thread, typename Operation>
BALLAST_INLINE float ReduceInBlock(Thread& thread, float value, Operation operation) {
  auto* const by_warp = static_cast<float*>(thread.Shared());
  value = ReduceInTeam(thread, kWarp, value, operation);
  if (thread.index() % kWarp == 0) by_warp[thread.index() / kWarp] = value;
  thread.Barrier();
  value = by_warp[0];
  for (int warp = 1; warp < thread.threads() / kWarp; ++warp)
    value = operation(value, by_warp[warp]);
  thread.Barrier();  // The next reduction must not write before all have read.
  return value;
}

}  // namespace ballast::kernels::cuda
