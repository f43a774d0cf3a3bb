#include "tests/support/engine/strict_transport.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <string>
#include <vector>

#include "tests/support/engine/simulated_device.h"

namespace ballast::simulated {
namespace {

using distributed::Transfer;

// The simulated device does not count what a transport does through these views.
at::Tensor Accessible(const at::Tensor& tensor) {
  return tensor.is_cuda() ? tensor : OnHost(tensor);
}

class StrictTransport final : public distributed::DeviceTransport {
 public:
  StrictTransport(c10::intrusive_ptr<c10d::Store> store, int index, int size)
      : store_(std::move(store)), index_(index), sent_(size), received_(size) {}

  distributed::Completion StartBatchSendRecv(std::span<const Transfer> sends,
                                             std::span<const Transfer> receives) override {
    std::vector<std::string> incoming;
    for (const Transfer& receive : receives) {
      incoming.push_back(Key(receive.peer, index_, received_[receive.peer]++));
      store_->set(incoming.back() + "/ready", std::string("yes"));
    }
    for (const Transfer& send : sends) {
      TORCH_CHECK(send.tensor.is_contiguous());
      const std::string key = Key(index_, send.peer, sent_[send.peer]++);
      const at::Tensor values = Accessible(send.tensor).cpu();
      const auto* const bytes = static_cast<const uint8_t*>(values.const_data_ptr());
      store_->wait({key + "/ready"});
      store_->set(key, std::vector(bytes, bytes + values.nbytes()));
    }
    for (size_t i = 0; i < receives.size(); ++i) {
      const at::Tensor& target = receives[i].tensor;
      std::vector<uint8_t> bytes = store_->get(incoming[i]);
      TORCH_CHECK(target.is_contiguous() && bytes.size() == target.nbytes(),
                  "A send and its receive differ in size");
      Accessible(target).copy_(at::from_blob(bytes.data(), target.sizes(), target.scalar_type()));
    }
    return [] {};
  }

  void AllGather(std::vector<at::Tensor> tensors, std::vector<at::Tensor> shards) override {
    for (size_t i = 0; i < tensors.size(); ++i) {
      Exchange(shards[i].unsqueeze(0).expand({std::ssize(sent_), -1}),
               tensors[i].view({std::ssize(sent_), -1}));
    }
  }

  void ReduceScatter(std::vector<at::Tensor> tensors, std::vector<at::Tensor> shards) override {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const at::Tensor terms =
          at::empty({std::ssize(sent_), shards[i].numel()}, shards[i].options());
      Exchange(tensors[i].view_as(terms), terms);
      // Like NCCL's ring, it rounds after each hop.
      for (int peer = 0; peer < std::ssize(sent_); ++peer) {
        if (peer != index_) Accessible(shards[i]).add_(Accessible(terms[peer]));
      }
    }
  }

 private:
  static std::string Key(int from, int to, int64_t number) {
    return std::to_string(from) + ">" + std::to_string(to) + "#" + std::to_string(number);
  }

  // Both have a row for each member.
  void Exchange(const at::Tensor& outgoing, const at::Tensor& incoming) {
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (int peer = 0; peer < std::ssize(sent_); ++peer) {
      if (peer == index_) continue;
      sends.push_back({peer, outgoing[peer]});
      receives.push_back({peer, incoming[peer]});
    }
    StartBatchSendRecv(sends, receives);
  }

  c10::intrusive_ptr<c10d::Store> store_;
  int index_;
  std::vector<int64_t> sent_;
  std::vector<int64_t> received_;
};

}  // namespace

std::unique_ptr<distributed::DeviceTransport> CreateStrictTransport(
    const c10::intrusive_ptr<c10d::Store>& store, int index, int size, at::Device /*device*/,
    std::chrono::milliseconds /*timeout*/) {
  return std::make_unique<StrictTransport>(store, index, size);
}

}  // namespace ballast::simulated
