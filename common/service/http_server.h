#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/service/address.h"
#include "common/service/credentials.h"
#include "prometheus/collectable.h"

namespace ballast {

struct HttpRequest {
  // Decoded. Of a repeated parameter, the first.
  std::map<std::string, std::string> query;

  std::string authorization;

  // Empty if it is absent.
  std::string Parameter(const std::string& name) const;
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
  std::map<std::string, std::string> headers;
};

// Handlers of GET requests, by path. They run on the server's threads.
using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;
using HttpRoutes = std::map<std::string, HttpHandler>;

// /metrics, /healthz and /readyz. `metrics` must outlive the server.
HttpRoutes DaemonRoutes(const prometheus::Collectable& metrics, std::function<bool()> ready);

// Serves from its creation to its destruction.
class HttpServer {
 public:
  // With a certificate it serves HTTPS. On loopback and without a users' token, it answers only to
  // loopback's names: any other may be a site's own, which it has pointed here to read the answers.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Address address,
                                                           const HttpRoutes& routes,
                                                           const Credentials& credentials = {});
  virtual ~HttpServer() = default;

  // With the port that was picked, if 0 was asked for.
  virtual const Address& address() const = 0;
};

}  // namespace ballast
