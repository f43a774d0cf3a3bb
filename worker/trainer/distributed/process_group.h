#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// A group of ranks and its collectives, like torch.distributed's ProcessGroup. All members make the
// same calls in the same order, from one thread at a time. A default-constructed group has one rank
// and opens no socket. Over Gloo a call blocks, and over NCCL it returns once it is queued on the
// current stream. Peers are ranks within the group.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(int index, int size, Transports transports);

  // This process's rank within the group.
  int index() const { return index_; }
  int size() const { return size_; }

  // The time spent in this group's calls, both transferring and waiting for other members.
  const base::DeviceTimer& waited() const { return waited_; }

  // Like `batch_isend_irecv` followed by a wait, so it also serves as `all_to_all`. A transfer may
  // be empty, and its peer may be this rank.
  void BatchSendRecv(const std::vector<Transfer>& sends,
                     const std::vector<Transfer>& receives) const {
    StartBatchSendRecv(sends, receives)();
  }

  // The same, without the wait. Until the caller has called the result, it may compute, but must
  // neither touch the tensors nor use this group.
  [[nodiscard]] Completion StartBatchSendRecv(const std::vector<Transfer>& sends,
                                              const std::vector<Transfer>& receives) const;

  // An in-place `all_gather_into_tensor` of each tensor, coalesced into one call. A tensor consists
  // of one equal shard for each member, and the all-gather fills in the other members' shards.
  void AllGather(const std::vector<at::Tensor>& tensors) const;

  // Likewise a `reduce_scatter_tensor`: it replaces this member's shard of each tensor by that
  // shard's sum over the members, with no rounding to bf16 on the way. Over Gloo it sums in rank
  // order, and NCCL chooses its own. It receives chunks into `scratch`, which has the tensors'
  // dtype, and must either hold all that arrives or have the same size on all members.
  void ReduceScatter(const std::vector<at::Tensor>& tensors, const at::Tensor& scratch) const;

  // An `all_to_all_single` of host values, which are one equal run for each member.
  std::vector<int64_t> AllToAllValues(std::vector<int64_t> values) const;

  // Returns all members' host values, concatenated in rank order. All must pass equally many.
  template <typename Number>
  std::vector<Number> AllGatherValues(const std::vector<Number>& local) const {
    std::vector<Number> all(local.size() * size_);
    std::ranges::copy(local, all.begin() + local.size() * index_);
    AllGatherBytes(all.data(), static_cast<int64_t>(all.size() * sizeof(Number)));
    return all;
  }

 private:
  // Each of `chunks` is [members, count].
  void ReduceScatterInOrder(const std::vector<at::Tensor>& chunks, const at::Tensor& scratch) const;
  std::vector<at::Tensor> OwnShards(const std::vector<at::Tensor>& tensors) const;
  void AllGatherBytes(void* data, int64_t bytes) const;

  int index_ = 0;
  int size_ = 1;
  Transports transports_;
  mutable base::DeviceTimer waited_;
};

}  // namespace ballast::distributed
