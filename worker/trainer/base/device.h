#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <cstdint>

// A GPU runs its work asynchronously. These functions avoid synchronizing the host with it where
// that is not needed. On the CPU they cost nothing.
namespace ballast::base {

// Makes this the calling thread's current device, and has the thread run its own backward passes.
// Those communicate with other ranks, in an order that must not depend on autograd's threads.
void UseDevice(at::Device device);

// Copies a host tensor to the device through pinned memory, without blocking the host.
at::Tensor ToDevice(const at::Tensor& values, at::Device device);

// Returns zeros on the host, for copies to or from the device. They are pinned if it is a GPU.
at::Tensor HostBuffer(const at::Tensor& like, at::Device device);

// Returns the stream on which the calling thread queues work for the device.
c10::Stream CurrentStream(at::Device device);

// Synchronizes the host with the current stream.
void WaitFor(at::Device device);

// Returns the bytes that tensors hold on the device now, like torch.cuda.memory_allocated.
int64_t LiveTensorBytes(at::Device device);
// Returns the peak of reserved memory, like torch.cuda.max_memory_reserved, or 0 without a GPU.
int64_t PeakGpuBytes(at::Device device);

}  // namespace ballast::base
