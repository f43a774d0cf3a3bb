#pragma once

#include <c10/core/Device.h>

#include <cstdint>

// A device for machines without a GPU. It computes with the CPU's operations, at once, and is as
// strict as CUDA: an operation refuses tensors from two devices, and host code that reads its
// memory crashes. It also counts the calls at which a GPU's host would have to wait.
namespace ballast::simulated {

// The first call makes it libtorch's accelerator, in place of CUDA.
c10::Device Device();

// Returns how many calls so far would have synchronized the host with a GPU.
int64_t WaitsSoFar();

}  // namespace ballast::simulated
