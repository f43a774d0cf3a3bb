#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <stdexcept>

namespace ballast::distributed {

// Another rank died, stalled or never came. That rank's own report names the cause.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A contiguous tensor on its way to or from a group's member.
struct Transfer {
  int peer = 0;
  at::Tensor tensor;
};

// What a group needs of a c10d back end for the host's tensors. Both calls block, and throw
// PeerError.
class Transport {
 public:
  virtual ~Transport() = default;

  // The n-th send to a peer meets that peer's n-th receive from here. None is empty or local.
  virtual void BatchSendRecv(std::span<const Transfer> sends,
                             std::span<const Transfer> receives) = 0;

  // In an order of the back end's choosing, which is exact for integers alone.
  virtual void AllReduceIntegers(const at::Tensor& values) = 0;
};

// The same for tensors on GPUs. Its calls do not block: they take their place in the current
// stream.
class DeviceTransport {
 public:
  virtual ~DeviceTransport() = default;

  virtual void BatchSendRecv(std::span<const Transfer> sends,
                             std::span<const Transfer> receives) = 0;

  // `own` is this member's shard of `values`, and shares its memory.
  virtual void AllGather(const at::Tensor& values, const at::Tensor& own) = 0;
  virtual void ReduceScatter(const at::Tensor& values, const at::Tensor& own) = 0;
};

struct Transports {
  std::unique_ptr<Transport> host;
  std::unique_ptr<DeviceTransport> device;  // Null if a device's tensors pass through the host.
};

}  // namespace ballast::distributed
