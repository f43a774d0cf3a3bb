#pragma once

#include "common/service/credentials.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/status.h"

namespace ballast::server {

enum class Role { kUser, kWorker };

// Whether a call may go on: it has its role's token, if there is one, and speaks this protocol.
// Every handler of both services asks first.
grpc::Status Admit(const grpc::ServerContextBase& call, Role role, const Credentials& credentials);

}  // namespace ballast::server
