#include "worker/trainer/distributed/process_group.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <utility>

#include "common/system/stopwatch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::distributed {

ProcessGroup::ProcessGroup(int index, int size, Transports transports)
    : index_(index), size_(size), transports_(std::move(transports)) {}

void ProcessGroup::BatchSendRecv(const std::vector<Transfer>& sends,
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
  if (remote_sends.empty() && remote_receives.empty()) return;
  const tracing::Span span("exchange", {"sends", std::ssize(remote_sends)},
                           {"receives", std::ssize(remote_receives)});
  const Stopwatch waiting;
  const Transfer& any = (remote_sends.empty() ? remote_receives : remote_sends).front();
  if (DeviceTransport* const device = DeviceTransportFor(any.tensor)) {
    device->BatchSendRecv(remote_sends, remote_receives);
  } else {
    SendRecvOverHost(remote_sends, remote_receives);
  }
  waited_seconds_ += waiting.Seconds();
}

DeviceTransport* ProcessGroup::DeviceTransportFor(const at::Tensor& tensor) const {
  return tensor.is_cpu() ? nullptr : transports_.device.get();
}

void ProcessGroup::SendRecvOverHost(std::vector<Transfer> sends,
                                    const std::vector<Transfer>& receives) const {
  std::vector<Transfer> staged = receives;
  for (Transfer& send : sends) send.tensor = send.tensor.cpu();
  for (Transfer& receive : staged) receive.tensor = receive.tensor.cpu();
  transports_.host->BatchSendRecv(sends, staged);
  for (size_t i = 0; i < staged.size(); ++i) {
    if (!receives[i].tensor.is_cpu()) receives[i].tensor.copy_(staged[i].tensor);
  }
}

void ProcessGroup::AllGather(const at::Tensor& values) const {
  const at::Tensor shards = values.view({size_, values.numel() / size_});
  if (DeviceTransport* const device = DeviceTransportFor(values)) {
    device->AllGather(values, shards[index_]);
    return;
  }
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == index_) continue;
    sends.push_back({peer, shards[index_]});
    receives.push_back({peer, shards[peer]});
  }
  BatchSendRecv(sends, receives);
}

void ProcessGroup::ReduceScatter(const at::Tensor& values, const at::Tensor& scratch) const {
  if (size_ == 1) return;
  const at::Tensor shards = values.view({size_, -1});
  if (DeviceTransport* const device = DeviceTransportFor(values)) {
    device->ReduceScatter(values, shards[index_]);
    return;
  }
  const int64_t chunk_size = scratch.numel() / (size_ - 1);
  for (int64_t begin = 0; begin < shards.size(1); begin += chunk_size) {
    const at::Tensor chunks = shards.slice(1, begin, begin + chunk_size);
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    std::vector<at::Tensor> summands;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == index_) {
        summands.push_back(chunks[peer]);
        continue;
      }
      summands.push_back(scratch.narrow(0, std::ssize(receives) * chunk_size, chunks.size(1)));
      sends.push_back({peer, chunks[peer]});
      receives.push_back({peer, summands.back()});
    }
    BatchSendRecv(sends, receives);
    kernels::SumInOrder(summands, chunks[index_]);
  }
}

std::string ProcessGroup::Broadcast(int root, std::string text) const {
  std::vector<int64_t> length = {index_ == root ? std::ssize(text) : 0};
  AllReduce(length);
  text.resize(length.front());
  const at::Tensor bytes = at::from_blob(text.data(), {length.front()}, at::kByte);
  std::vector<Transfer> sends;
  for (int peer = 0; index_ == root && peer < size_; ++peer) {
    if (peer != root) sends.push_back({peer, bytes});
  }
  BatchSendRecv(sends,
                index_ == root ? std::vector<Transfer>() : std::vector<Transfer>{{root, bytes}});
  return text;
}

void ProcessGroup::AllReduce(std::vector<int64_t>& values) const {
  if (size_ == 1) return;
  const tracing::Span span("sum over ranks");
  const Stopwatch waiting;
  transports_.host->AllReduceIntegers(
      at::from_blob(values.data(), {std::ssize(values)}, at::kLong));
  waited_seconds_ += waiting.Seconds();
}

void ProcessGroup::AllGatherBytes(void* data, int64_t bytes) const {
  if (size_ > 1) AllGather(at::from_blob(data, {bytes}, at::kByte));
}

}  // namespace ballast::distributed
