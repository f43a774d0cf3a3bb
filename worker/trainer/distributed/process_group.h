#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// A group of ranks and its collectives, like torch.distributed's ProcessGroup. All members make the
// same calls in the same order, from one thread at a time. A default-constructed group has one rank
// and opens no socket. Over Gloo a call blocks, and over NCCL it returns once it is queued on the
// current stream. Peers and roots are ranks within the group.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(int index, int size, Transports transports);

  // This process's rank within the group.
  int index() const { return index_; }
  int size() const { return size_; }

  // The total time spent in this group's calls, both transferring and waiting for other members.
  double waited_seconds() const { return waited_seconds_; }

  // Like `batch_isend_irecv` followed by a wait, so it also serves as `all_to_all`. A transfer may
  // be empty, and its peer may be this rank.
  void BatchSendRecv(const std::vector<Transfer>& sends,
                     const std::vector<Transfer>& receives) const;

  // An in-place `all_gather_into_tensor`. `values` consists of one equal shard for each member, and
  // the all-gather fills in the other members' shards.
  void AllGather(const at::Tensor& values) const;

  // An in-place `reduce_scatter_tensor`: it replaces this member's shard of `values` by that
  // shard's sum over the members. Over Gloo the reduce-scatter sums in rank order, in chunks that
  // fit in `scratch`, which has the same dtype. NCCL chooses its own order.
  void ReduceScatter(const at::Tensor& values, const at::Tensor& scratch) const;

  // Returns all members' host values, concatenated in rank order. All must pass equally many.
  template <typename Number>
  std::vector<Number> AllGatherValues(const std::vector<Number>& local) const {
    std::vector<Number> all(local.size() * size_);
    std::ranges::copy(local, all.begin() + local.size() * index_);
    AllGatherBytes(all.data(), static_cast<int64_t>(all.size() * sizeof(Number)));
    return all;
  }

  // Returns the root's `text` on every member.
  std::string Broadcast(int root, std::string text) const;

  // Sums the members' integers in place, like `all_reduce`.
  void AllReduce(std::vector<int64_t>& values) const;

 private:
  // Returns null if the tensor must go over the host's transport.
  DeviceTransport* DeviceTransportFor(const at::Tensor& tensor) const;
  void SendRecvOverHost(std::vector<Transfer> sends, const std::vector<Transfer>& receives) const;
  void AllGatherBytes(void* data, int64_t bytes) const;

  int index_ = 0;
  int size_ = 1;
  Transports transports_;
  mutable double waited_seconds_ = 0;
};

}  // namespace ballast::distributed
