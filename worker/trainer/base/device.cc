#include "worker/trainer/base/device.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/base/allocator.h"

namespace ballast::base {
namespace {

thread_local std::optional<at::Device> thread_device;

constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

c10::CachingDeviceAllocator::DeviceStats AllocatorStats(at::Device device) {
  return c10::getDeviceAllocator(device.type())->getDeviceStats(device.index());
}

}  // namespace

at::Device ThreadDevice() { return thread_device.value_or(at::kCPU); }

void UseDevice(at::Device device) {
  thread_device = device;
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

void ReplaceByHostBuffers(std::span<at::Tensor* const> vectors, bool pinned) {
  constexpr int64_t kAlignment = 64;
  const auto room_for = [](const at::Tensor* vector) {
    return layout::RoundUp(vector->nbytes(), kAlignment);
  };
  int64_t needed =
      std::transform_reduce(vectors.begin(), vectors.end(), int64_t{0}, std::plus(), room_for);
  at::Tensor unused = at::empty({0}, at::kByte);
  for (at::Tensor* const vector : vectors) {
    const int64_t room = room_for(vector);
    if (unused.numel() < room) {
      unused = at::zeros({pinned ? std::min(needed, layout::kPinnedSlabBytes) : needed},
                         at::dtype(at::kByte).pinned_memory(pinned));
    }
    *vector =
        unused.narrow(0, 0, static_cast<int64_t>(vector->nbytes())).view(vector->scalar_type());
    unused = unused.slice(0, room);
    needed -= room;
  }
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
