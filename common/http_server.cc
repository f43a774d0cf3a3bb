#include "common/http_server.h"

#include <httplib.h>

#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace ballast {
namespace {

constexpr size_t kThreads = 4;
constexpr size_t kMaxThreads = 32;

class Server final : public HttpServer {
 public:
  Server(Address address, const HttpRoutes& routes) : address_(std::move(address)) {
    server_.new_task_queue = [] { return new httplib::ThreadPool(kThreads, kMaxThreads); };
    // The default, SO_REUSEPORT, would let two daemons share a port without a word.
    server_.set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    server_.set_keep_alive_timeout(1);
    server_.set_payload_max_length(1024);
    for (const auto& [path, handler] : routes) {
      server_.Get(path, [handler](const httplib::Request& request, httplib::Response& response) {
        HttpResponse answer = handler({.query = {request.params.begin(), request.params.end()}});
        response.status = answer.status;
        for (const auto& [name, value] : answer.headers) response.set_header(name, value);
        response.set_content(std::move(answer.body), answer.content_type);
      });
    }
  }

  ~Server() override {
    server_.stop();
    if (thread_.joinable()) thread_.join();
  }

  bool Listen() {
    if (address_.port == 0) {
      const int port = server_.bind_to_any_port(address_.host);
      if (port < 0) return false;
      address_.port = port;
    } else if (!server_.bind_to_port(address_.host, address_.port)) {
      return false;
    }
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
    return true;
  }

  const Address& address() const override { return address_; }

 private:
  Address address_;
  httplib::Server server_;
  std::thread thread_;
};

}  // namespace

std::string HttpRequest::Parameter(const std::string& name) const {
  const auto found = query.find(name);
  return found == query.end() ? "" : found->second;
}

HttpRoutes DaemonRoutes(const prometheus::Collectable& metrics, std::function<bool()> ready) {
  return {
      {"/metrics",
       [&metrics](const HttpRequest&) {
         return HttpResponse{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                             .body = prometheus::TextSerializer().Serialize(metrics.Collect())};
       }},
      {"/healthz", [](const HttpRequest&) { return HttpResponse{.body = "ok\n"}; }},
      {"/readyz",
       [ready = std::move(ready)](const HttpRequest&) {
         return ready() ? HttpResponse{.body = "ok\n"}
                        : HttpResponse{.status = 503, .body = "not ready\n"};
       }},
  };
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Address address,
                                                              const HttpRoutes& routes) {
  auto server = std::make_unique<Server>(std::move(address), routes);
  if (!server->Listen()) {
    return absl::UnavailableError(absl::StrFormat(
        "Cannot listen on %s: it is in use, or not this machine's. Give --http another address.",
        server->address().ToString()));
  }
  return server;
}

}  // namespace ballast
