#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>

#include <ATen/core/Tensor.h>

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

// Waits for transfers that are under way. It keeps their tensors alive until then.
using Completion = std::function<void()>;

// What a process group needs from a c10d back end (Gloo) for tensors on the host. A wait blocks the
// calling thread. A call throws `PeerError` if it fails.
class Transport {
 public:
  virtual ~Transport() = default;

  // The n-th send to a peer matches that peer's n-th receive from this rank. No transfer may be
  // empty or have this rank as its peer.
  virtual Completion StartBatchSendRecv(std::span<const Transfer> sends,
                                        std::span<const Transfer> receives) = 0;
};

// What a process group needs from a c10d back end (NCCL) for tensors on a GPU. The calls do not
// block: they are queued on the current stream. Any two ranks must make their common calls in the
// same order, even those of different groups.
class DeviceTransport {
 public:
  virtual ~DeviceTransport() = default;

  // The completion makes the current stream wait, and not the host.
  virtual Completion StartBatchSendRecv(std::span<const Transfer> sends,
                                        std::span<const Transfer> receives) = 0;

  // Both work in place, in one launch: `shards` are views of this member's shard of each tensor.
  virtual void AllGather(std::vector<at::Tensor> tensors, std::vector<at::Tensor> shards) = 0;
  virtual void ReduceScatter(std::vector<at::Tensor> tensors, std::vector<at::Tensor> shards) = 0;
};

struct Transports {
  // Each is null if the group sends no tensors that are there.
  std::unique_ptr<Transport> host;
  std::unique_ptr<DeviceTransport> device;
};

}  // namespace ballast::distributed
