#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// Ranks that communicate. All members make the same calls in the same order, from one thread at a
// time. A group of one is the ordinary case and touches no socket. Over NCCL, a call returns once
// it is queued on the current stream.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(int index, int size, Transports transports);

  int index() const { return index_; }
  int size() const { return size_; }

  // In all calls so far: transfers, and waiting for other members.
  double waited_seconds() const { return waited_seconds_; }

  // An all-to-all of any shape. Transfers may be empty, and may name this rank itself.
  void BatchSendRecv(const std::vector<Transfer>& sends,
                     const std::vector<Transfer>& receives) const;

  // `values` is one equal shard for each member. Fills in the other members' shards.
  void AllGather(const at::Tensor& values) const;

  // Replaces this member's shard of `values` by that shard's sum over the members, in their order
  // or NCCL's. It receives no more at once than `scratch`, of the same type, holds.
  void ReduceScatter(const at::Tensor& values, const at::Tensor& scratch) const;

  // Every member's numbers, one member after another. All pass equally many.
  template <typename Number>
  std::vector<Number> AllGatherValues(const std::vector<Number>& own) const {
    std::vector<Number> all(own.size() * size_);
    std::ranges::copy(own, all.begin() + own.size() * index_);
    AllGatherBytes(all.data(), static_cast<int64_t>(all.size() * sizeof(Number)));
    return all;
  }

  // The root's text, on every member.
  std::string Broadcast(int root, std::string text) const;

  void AllReduce(std::vector<int64_t>& values) const;

 private:
  // Null if the tensor goes over the host's transport.
  DeviceTransport* DeviceTransportFor(const at::Tensor& tensor) const;
  void SendRecvOverHost(std::vector<Transfer> sends, const std::vector<Transfer>& receives) const;
  void AllGatherBytes(void* data, int64_t bytes) const;

  int index_ = 0;
  int size_ = 1;
  Transports transports_;
  mutable double waited_seconds_ = 0;
};

}  // namespace ballast::distributed
