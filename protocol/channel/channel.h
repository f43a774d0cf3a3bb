#pragma once

#include <memory>
#include <string>

#include "common/service/address.h"
#include "common/service/credentials.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"

namespace ballast {

// A channel to a coordinator that notices a dead peer and redials within a second. Thread-safe.
class CoordinatorChannel {
 public:
  // It uses TLS if there is an authority, or if the token would otherwise cross a network in the
  // clear and that was not allowed.
  CoordinatorChannel(const Address& address, const Credentials& credentials, std::string token);

  const std::shared_ptr<grpc::Channel>& get() const { return channel_; }
  bool uses_tls() const { return uses_tls_; }

  // Adds the token, and which release is calling. Every call needs it.
  void Sign(grpc::ClientContext& context) const;

 private:
  std::string token_;
  bool uses_tls_;
  std::shared_ptr<grpc::Channel> channel_;
};

// How often such a channel pings while a call is open. The coordinator must allow it.
inline constexpr int kKeepAliveMilliseconds = 5000;

// It changes only if an older and a newer release can no longer talk. A caller may leave both out.
inline constexpr const char* kProtocol = "1";
inline constexpr const char* kProtocolKey = "ballast-protocol";
inline constexpr const char* kVersionKey = "ballast-version";

}  // namespace ballast
