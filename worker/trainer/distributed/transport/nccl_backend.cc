#include "worker/trainer/distributed/transport/nccl_backend.h"

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <utility>
#include <vector>

#include "worker/trainer/distributed/transport/peer_errors.h"

namespace ballast::distributed {
namespace {

// NCCL has no 16-bit integer type, so a tensor that is only copied is sent as bytes.
at::Tensor AsBytes(const at::Tensor& tensor) { return tensor.view(-1).view(at::kByte); }

// c10d runs each call on a stream of the group's own, after the current stream's work so far, and
// keeps the tensors' memory from being reused until the call ends. `wait` blocks the current
// stream, not the host. If a call outlasts the time-out, c10d's watchdog ends the process.
class NcclTransport final : public DeviceTransport {
 public:
  explicit NcclTransport(c10::intrusive_ptr<c10d::Backend> backend)
      : backend_(std::move(backend)) {}

  // The transfers are coalesced, because two ranks that both sent first would otherwise deadlock.
  Completion StartBatchSendRecv(std::span<const Transfer> sends,
                                std::span<const Transfer> receives) override {
    const c10::intrusive_ptr<c10d::Work> work = WithPeerErrors([&] {
      backend_->startCoalescing();
      for (const Transfer& receive : receives) {
        std::vector<at::Tensor> tensors{AsBytes(receive.tensor)};
        backend_->recv(tensors, receive.peer, /*tag=*/0);
      }
      for (const Transfer& send : sends) {
        std::vector<at::Tensor> tensors{AsBytes(send.tensor)};
        backend_->send(tensors, send.peer, /*tag=*/0);
      }
      return backend_->endCoalescing();
    });
    return [work] { WithPeerErrors([&] { work->wait(); }); };
  }

  void AllGather(std::vector<at::Tensor> tensors, std::vector<at::Tensor> shards) override {
    for (at::Tensor& tensor : tensors) tensor = AsBytes(tensor);
    for (at::Tensor& shard : shards) shard = AsBytes(shard);
    WithPeerErrors([&] { backend_->allgather_into_tensor_coalesced(tensors, shards)->wait(); });
  }

  void ReduceScatter(std::vector<at::Tensor> tensors, std::vector<at::Tensor> shards) override {
    for (at::Tensor& tensor : tensors) tensor = tensor.view(-1);
    WithPeerErrors([&] { backend_->reduce_scatter_tensor_coalesced(shards, tensors)->wait(); });
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
};

}  // namespace

std::unique_ptr<DeviceTransport> CreateNcclTransport(const c10::intrusive_ptr<c10d::Store>& store,
                                                     int index, int size, at::Device device,
                                                     std::chrono::milliseconds timeout) {
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = timeout;
  return WithPeerErrors([&] {
    const auto backend = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, index, size, options);
    // By default the first transfer creates the communicator, but a member may have no part in it.
    backend->setBoundDeviceId(device);
    backend->eagerConnectSingleDevice(device);
    return std::make_unique<NcclTransport>(backend);
  });
}

}  // namespace ballast::distributed
