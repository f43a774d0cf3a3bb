#include "server/api/auth.h"

#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/text.h"
#include "common/version.h"
#include "protocol/channel/channel.h"

namespace ballast::server {
namespace {

std::string_view ClientMetadata(const grpc::ServerContextBase& call, const char* key) {
  const auto found = call.client_metadata().find(key);
  if (found == call.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

grpc::Status CheckToken(std::string_view authorization, Role role, const Credentials& credentials) {
  const bool user = role == Role::kUser;
  const std::string& own = user ? credentials.user_token : credentials.worker_token;
  if (own.empty() || HasToken(authorization, own)) return grpc::Status::OK;
  const std::string fix = user ? "Give --token-file a file with the users' token."
                               : "Give --worker-token-file a file with the workers' token.";
  if (HasToken(authorization, user ? credentials.worker_token : credentials.user_token)) {
    return {grpc::StatusCode::PERMISSION_DENIED, "That token is the other role's. " + fix};
  }
  return {
      grpc::StatusCode::UNAUTHENTICATED,
      (authorization.empty() ? "The coordinator needs a token. " : "That token is wrong. ") + fix};
}

}  // namespace

grpc::Status Authorize(const grpc::ServerContextBase& call, Role role,
                       const Credentials& credentials) {
  if (grpc::Status status = CheckToken(ClientMetadata(call, "authorization"), role, credentials);
      !status.ok()) {
    return status;
  }
  const std::string_view protocol = ClientMetadata(call, kProtocolKey);
  if (protocol.empty() || protocol == kProtocol) return grpc::Status::OK;
  return {grpc::StatusCode::FAILED_PRECONDITION,
          absl::StrFormat("This %s is Ballast %s with protocol %s, and the coordinator is %s with "
                          "protocol %s. Install the coordinator's release.",
                          role == Role::kUser ? "client" : "worker",
                          Printable(Shortened(ClientMetadata(call, kVersionKey), 40)),
                          Printable(Shortened(protocol, 10)), Version(), kProtocol)};
}

}  // namespace ballast::server
