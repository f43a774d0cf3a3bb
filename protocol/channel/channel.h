#pragma once

#include <memory>
#include <string>

#include "common/service/address.h"
#include "common/service/credentials.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"

namespace ballast {

// A gRPC channel to a coordinator. It detects a dead peer by keepalive pings, and retries a lost
// connection at least once a second. Thread-safe.
class CoordinatorChannel {
 public:
  // It uses TLS if --tls-ca is given, or if the token would otherwise cross a network in the clear
  // without --insecure.
  CoordinatorChannel(const Address& address, const Credentials& credentials, std::string token);

  const std::shared_ptr<grpc::Channel>& get() const { return channel_; }
  bool uses_tls() const { return uses_tls_; }

  // Adds the token, the protocol version and the caller's release. Every call needs them.
  void AddCallMetadata(grpc::ClientContext& context) const;

 private:
  std::string token_;
  bool uses_tls_;
  std::shared_ptr<grpc::Channel> channel_;
};

// The interval of a channel's keepalive pings while a call is open. The coordinator must allow it.
inline constexpr int kKeepAliveMilliseconds = 5000;

// The protocol version changes only when an older and a newer release can no longer talk.
inline constexpr const char* kProtocol = "1";

// The metadata keys for the protocol version and the caller's release. A caller may omit both.
inline constexpr const char* kProtocolKey = "ballast-protocol";
inline constexpr const char* kVersionKey = "ballast-version";

}  // namespace ballast
