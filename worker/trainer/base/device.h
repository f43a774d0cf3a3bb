#pragma once

#include <cstdint>
#include <span>

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

// A GPU runs its work asynchronously. These functions avoid synchronizing the host with it where
// that is not needed. On the CPU they cost nothing.
namespace ballast::base {

// Makes this the calling thread's current device, and has the thread run its own backward passes.
// Those communicate with other ranks, in an order that must not depend on autograd's threads.
void UseDevice(at::Device device);

// Returns that device, or the CPU on a thread that has not chosen one.
at::Device ThreadDevice();

// Copies a host tensor to the device through pinned memory, without blocking the host.
at::Tensor ToDevice(const at::Tensor& values, at::Device device);

// Replaces each vector by zeros on the host, for copies from it. If they are `pinned` they are
// packed into slabs, and none may be larger than `layout::kPinnedSlabBytes`.
void ReplaceByHostBuffers(std::span<at::Tensor* const> vectors, bool pinned);

// Returns the stream on which the calling thread queues work for the device.
c10::Stream CurrentStream(at::Device device);

// Synchronizes the host with the current stream.
void WaitFor(at::Device device);

// Returns the bytes that tensors hold on the device now, like torch.cuda.memory_allocated.
int64_t LiveTensorBytes(at::Device device);
// Returns the peak of reserved memory, like torch.cuda.max_memory_reserved, or 0 without a GPU.
int64_t PeakGpuBytes(at::Device device);

}  // namespace ballast::base
