#include "worker/trainer/base/device.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "worker/trainer/base/allocator.h"

namespace ballast::base {
namespace {

constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

c10::CachingDeviceAllocator::DeviceStats AllocatorStats(at::Device device) {
  return c10::getDeviceAllocator(device.type())->getDeviceStats(device.index());
}

}  // namespace

void UseDevice(at::Device device) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  if (device.is_cpu()) return;
  // By default cuBLAS may round a bf16 matmul's partial sums to bf16.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().lazyInitDevice(device.type());
  c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
}

// libtorch keeps a pinned block from being used again until its copy is done.
at::Tensor ToDevice(const at::Tensor& values, at::Device device) {
  if (device.is_cpu()) return values;
  const at::Tensor pinned = at::empty(values.sizes(), values.options().pinned_memory(true));
  return pinned.copy_(values).to(device, /*non_blocking=*/true);
}

at::Tensor HostBuffer(const at::Tensor& like, at::Device device) {
  return at::zeros(like.sizes(), like.options().device(at::kCPU).pinned_memory(!device.is_cpu()));
}

c10::Stream CurrentStream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

void WaitFor(at::Device device) {
  if (!device.is_cpu()) CurrentStream(device).synchronize();
}

int64_t LiveTensorBytes(at::Device device) {
  return device.is_cuda() ? AllocatorStats(device).allocated_bytes[kAllPools].current
                          : LiveHostTensorBytes();
}

int64_t PeakGpuBytes(at::Device device) {
  return device.is_cuda() ? AllocatorStats(device).reserved_bytes[kAllPools].peak : 0;
}

}  // namespace ballast::base
