#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

// A device runs its work in order, and behind the host. These keep the host from waiting for it
// where it need not. On the CPU they cost nothing.
namespace ballast::base {

// The calling thread computes there from now on, and runs its own backward passes: those talk to
// other ranks, in an order that must not depend on autograd's threads.
void UseDevice(at::Device device);

// A host tensor's values on the device, without a wait.
at::Tensor ToDevice(const at::Tensor& values, at::Device device);

// Zeros on the host, for copies to or from the device. They are pinned, unless that is the CPU.
at::Tensor HostBuffer(const at::Tensor& like, at::Device device);

// Returns once the device has done all that this thread has asked of it.
void WaitFor(at::Device device);

// The bytes that tensors hold there now. Every measured memory figure is a difference of two.
int64_t LiveTensorBytes(at::Device device);
// The most that libtorch has held on a GPU, in use or not. 0 for any other device.
int64_t PeakGpuBytes(at::Device device);

}  // namespace ballast::base
