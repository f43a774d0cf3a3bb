#pragma once

#include <memory>

#include "common/address.h"
#include "grpcpp/channel.h"

namespace ballast {

// A channel to a coordinator that notices a dead peer and redials within a second.
std::shared_ptr<grpc::Channel> DialCoordinator(const Address& address);

// How often such a channel pings while a call is open. The coordinator must allow it.
inline constexpr int kKeepAliveMilliseconds = 5000;

}  // namespace ballast
