#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <stdexcept>

namespace ballast::distributed {

// Another rank died, stalled or never joined. The cause is in that rank's error, not in this one.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One send or receive of a contiguous tensor, like torch.distributed's P2POp.
struct Transfer {
  int peer = 0;  // The other end's rank within the group.
  at::Tensor tensor;
};

// What a process group needs from a c10d back end (Gloo) for tensors on the host. Both calls block,
// and throw `PeerError` if they fail.
class Transport {
 public:
  virtual ~Transport() = default;

  // The n-th send to a peer matches that peer's n-th receive from this rank. No transfer may be
  // empty or have this rank as its peer.
  virtual void BatchSendRecv(std::span<const Transfer> sends,
                             std::span<const Transfer> receives) = 0;

  // Sums in place. The back end chooses the order, so only a sum of integers is reproducible.
  virtual void AllReduceIntegers(const at::Tensor& values) = 0;
};

// What a process group needs from a c10d back end (NCCL) for tensors on a GPU. The calls do not
// block: they are queued on the current stream.
class DeviceTransport {
 public:
  virtual ~DeviceTransport() = default;

  virtual void BatchSendRecv(std::span<const Transfer> sends,
                             std::span<const Transfer> receives) = 0;

  // Both work in place: `shard` is a view of this member's shard of `values`.
  virtual void AllGather(const at::Tensor& values, const at::Tensor& shard) = 0;
  virtual void ReduceScatter(const at::Tensor& values, const at::Tensor& shard) = 0;
};

struct Transports {
  std::unique_ptr<Transport> host;
  std::unique_ptr<DeviceTransport> device;  // It is null if GPU tensors go through the host.
};

}  // namespace ballast::distributed
