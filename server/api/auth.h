#pragma once

#include "common/service/credentials.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/status.h"

namespace ballast::server {

enum class Role { kUser, kWorker };

// Authenticates and authorizes a call: it must carry the token of `role`, if one is configured, and
// speak this release's protocol. Every handler of both gRPC services calls this first.
grpc::Status Authorize(const grpc::ServerContextBase& call, Role role,
                       const Credentials& credentials);

}  // namespace ballast::server
