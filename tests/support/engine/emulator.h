#pragma once

#include "worker/trainer/kernels/cuda/bodies/kernel.h"

namespace ballast::simulated {

// The order in which blocks, warps and lanes take their turns. A kernel that lacks a barrier gives
// different results in the two.
enum class ThreadOrder { kAscending, kDescending };

// Runs a GPU kernel's body on the CPU, with a fiber for each of a block's threads. Each warp runs
// as far ahead of the others as the barriers allow, and shared memory starts as NaNs. It throws if
// the launch breaks CUDA's limits, or if only some threads reach a barrier or a shuffle.
void Emulate(const kernels::cuda::Kernel& kernel, ThreadOrder order);

}  // namespace ballast::simulated
