#include "worker/trainer/distributed/process_group.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/from_blob.h>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::distributed {

ProcessGroup::ProcessGroup(int index, int size, Transports transports)
    : index_(index), size_(size), transports_(std::move(transports)) {}

Completion ProcessGroup::StartBatchSendRecv(const std::vector<Transfer>& sends,
                                            const std::vector<Transfer>& receives) const {
  const auto partition = [this](const std::vector<Transfer>& transfers) {
    std::pair<std::vector<Transfer>, std::vector<Transfer>> local_and_remote;
    for (const Transfer& transfer : transfers) {
      if (transfer.tensor.numel() == 0) continue;
      (transfer.peer == index_ ? local_and_remote.first : local_and_remote.second)
          .push_back(transfer);
    }
    return local_and_remote;
  };
  const auto [local_sends, remote_sends] = partition(sends);
  const auto [local_receives, remote_receives] = partition(receives);
  TORCH_CHECK(local_sends.size() == local_receives.size(), "A rank's transfers to itself differ");
  for (size_t i = 0; i < local_sends.size(); ++i) {
    local_receives[i].tensor.copy_(local_sends[i].tensor);
  }
  if (remote_sends.empty() && remote_receives.empty()) return [] {};
  const base::Moment starting = base::Moment::Now();
  const Transfer& any = (remote_sends.empty() ? remote_receives : remote_sends).front();
  Completion wait = any.tensor.is_cpu()
                        ? transports_.host->StartBatchSendRecv(remote_sends, remote_receives)
                        : transports_.device->StartBatchSendRecv(remote_sends, remote_receives);
  waited_.Add(starting);
  return [this, wait = std::move(wait), sent = std::ssize(remote_sends),
          received = std::ssize(remote_receives)] {
    const tracing::Span span("exchange", {"sends", sent}, {"receives", received});
    const base::Moment waiting = base::Moment::Now();
    wait();
    waited_.Add(waiting);
  };
}

std::vector<at::Tensor> ProcessGroup::OwnShards(const std::vector<at::Tensor>& tensors) const {
  std::vector<at::Tensor> shards;
  shards.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors)
    shards.push_back(tensor.view({size_, tensor.numel() / size_})[index_]);
  return shards;
}

void ProcessGroup::AllGather(const std::vector<at::Tensor>& tensors) const {
  if (size_ == 1) return;
  if (!tensors.front().is_cpu()) {
    const base::Moment waiting = base::Moment::Now();
    transports_.device->AllGather(tensors, OwnShards(tensors));
    return waited_.Add(waiting);
  }
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor shards = tensor.view({size_, tensor.numel() / size_});
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == index_) continue;
      sends.push_back({peer, shards[index_]});
      receives.push_back({peer, shards[peer]});
    }
  }
  BatchSendRecv(sends, receives);
}

void ProcessGroup::ReduceScatter(const std::vector<at::Tensor>& tensors,
                                 const at::Tensor& scratch) const {
  if (size_ == 1) return;
  // NCCL rounds after each hop of its ring, and between two ranks there is only one.
  if (!scratch.is_cpu() && (scratch.scalar_type() == at::kFloat || size_ == 2)) {
    const base::Moment waiting = base::Moment::Now();
    transports_.device->ReduceScatter(tensors, OwnShards(tensors));
    return waited_.Add(waiting);
  }
  const int64_t room = scratch.numel() / (size_ - 1);
  std::vector<at::Tensor> chunks;
  int64_t filled = 0;
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor shards = tensor.view({size_, -1});
    for (int64_t begin = 0; begin < shards.size(1);) {
      const int64_t count = std::min(room - filled, shards.size(1) - begin);
      chunks.push_back(shards.narrow(1, begin, count));
      begin += count;
      filled = (filled + count) % room;
      if (filled == 0) ReduceScatterInOrder(std::exchange(chunks, {}), scratch);
    }
  }
  ReduceScatterInOrder(chunks, scratch);
}

void ProcessGroup::ReduceScatterInOrder(const std::vector<at::Tensor>& chunks,
                                        const at::Tensor& scratch) const {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  std::vector<std::vector<at::Tensor>> summands;
  for (int64_t used = 0; const at::Tensor& chunk : chunks) {
    std::vector<at::Tensor>& by_member = summands.emplace_back(chunk.unbind());
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == index_) continue;
      sends.push_back(
          {peer, std::exchange(by_member[peer], scratch.narrow(0, used, chunk.size(1)))});
      receives.push_back({peer, by_member[peer]});
      used += chunk.size(1);
    }
  }
  BatchSendRecv(sends, receives);
  for (const std::vector<at::Tensor>& by_member : summands)
    kernels::SumInOrder(by_member, by_member[index_]);
}

std::vector<int64_t> ProcessGroup::AllToAllValues(std::vector<int64_t> values) const {
  std::vector<int64_t> received(values.size());
  const auto by_peer = [this](std::vector<int64_t>& all) {
    const int64_t count = std::ssize(all) / size_;
    std::vector<Transfer> transfers;
    transfers.reserve(size_);
    for (int peer = 0; peer < size_; ++peer)
      transfers.push_back({peer, at::from_blob(all.data() + peer * count, {count}, at::kLong)});
    return transfers;
  };
  BatchSendRecv(by_peer(values), by_peer(received));
  return received;
}

void ProcessGroup::AllGatherBytes(void* data, int64_t bytes) const {
  AllGather({at::from_blob(data, {bytes}, at::kByte)});
}

}  // namespace ballast::distributed
