#include "worker/trainer/distributed/transport/gloo_backend.h"

#include <netdb.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <future>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>
#include <vector>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "common/system/file_descriptor.h"
#include "worker/trainer/distributed/transport/peer_errors.h"
#include "worker/trainer/distributed/transport/weak_store.h"

namespace ballast::distributed {
namespace {

class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(c10::intrusive_ptr<c10d::Backend> backend)
      : backend_(std::move(backend)) {}

  // Gloo's all-to-all is these same sends and receives, but needs its data packed in one tensor.
  Completion StartBatchSendRecv(std::span<const Transfer> sends,
                                std::span<const Transfer> receives) override {
    std::vector<c10::intrusive_ptr<c10d::Work>> pending;
    WithPeerErrors([&] {
      std::vector<int> next_tag(backend_->getSize());
      for (const Transfer& receive : receives) {
        std::vector<at::Tensor> tensors{receive.tensor};
        pending.push_back(backend_->recv(tensors, receive.peer, next_tag[receive.peer]++));
      }
      std::ranges::fill(next_tag, 0);
      for (const Transfer& send : sends) {
        std::vector<at::Tensor> tensors{send.tensor};
        pending.push_back(backend_->send(tensors, send.peer, next_tag[send.peer]++));
      }
    });
    return [pending = std::move(pending)] {
      WithPeerErrors([&] {
        for (const auto& work : pending) work->wait();
      });
    };
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
};

// Returns a socket that listens on `host` alone, and its port. A TCPStore that opened its own
// socket would listen on every interface.
std::pair<FileDescriptor, int> ListenOnFreePort(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), "0", &hints, &found); error != 0) {
    throw std::runtime_error("Cannot resolve the worker's --advertise host " + host + ": " +
                             gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, &freeaddrinfo);
  FileDescriptor listener(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in6 bound{};  // The port lies at the same offset in both families.
  socklen_t size = sizeof bound;
  if (bind(listener.get(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "Cannot listen on the worker's --advertise host " + host);
  }
  return {std::move(listener), ntohs(bound.sin6_port)};
}

c10::intrusive_ptr<c10d::Store> OpenStore(const Rendezvous& rendezvous, int rank) {
  c10d::TCPStoreOptions options;
  options.timeout = rendezvous.timeout;
  options.waitWorkers = false;
  options.useLibUV = false;
  Endpoint endpoint;
  if (rank == 0) {
    auto [listener, port] = ListenOnFreePort(rendezvous.host);
    options.isServer = true;
    options.masterListenFd = listener.Release();
    endpoint = {rendezvous.host, port};
    rendezvous.announce(endpoint);
  } else {
    endpoint = WithPeerErrors(rendezvous.await);
  }
  options.port = static_cast<uint16_t>(endpoint.port);
  return WithPeerErrors(
      [&] { return c10::make_intrusive<c10d::TCPStore>(endpoint.host, options); });
}

// Gloo's socket thread spins while a sender holds a connection's lock. If it preempted that sender,
// it would spin for a whole time slice. It inherits SCHED_BATCH here, under which it never does.
std::shared_ptr<gloo::transport::Device> CreateDevice(const std::string& host) {
  return std::async(std::launch::async,
                    [&host] {
                      const sched_param no_priority{};
                      pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
                      return c10d::ProcessGroupGloo::createDeviceForHostname(host);
                    })
      .get();
}

}  // namespace

TransportFactory RendezvousOverGloo(const Rendezvous& rendezvous, int rank) {
  const auto store = std::make_shared<c10::intrusive_ptr<c10d::Store>>(OpenStore(rendezvous, rank));
  const auto device = CreateDevice(rendezvous.host);
  return
      [store, device, rendezvous](const std::string& name, int index, int size, Payload payload) {
        auto options = c10d::ProcessGroupGloo::Options::create(rendezvous.timeout);
        options->devices = {device};
        options->threads = 1;
        Transports transports;
        const bool is_on_cpu = rendezvous.device.is_cpu();
        if (is_on_cpu || payload != Payload::kTensors) {
          transports.host = WithPeerErrors([&] {
            return std::make_unique<GlooTransport>(c10::make_intrusive<c10d::ProcessGroupGloo>(
                c10::make_intrusive<c10d::PrefixStore>(name, c10::make_intrusive<WeakStore>(store)),
                index, size, options));
          });
        }
        if (payload != Payload::kHostValues && !is_on_cpu) {
          transports.device = rendezvous.create_device_transport(
              c10::make_intrusive<c10d::PrefixStore>("nccl/" + name, *store), index, size,
              rendezvous.device, rendezvous.timeout);
        }
        return transports;
      };
}

}  // namespace ballast::distributed
