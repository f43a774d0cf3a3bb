#include "protocol/channel/channel.h"

#include <utility>

#include "common/version.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace ballast {

CoordinatorChannel::CoordinatorChannel(const Address& address, const Credentials& credentials,
                                       std::string token)
    : token_(std::move(token)),
      uses_tls_(!credentials.ca_certificates.empty() ||
                (!token_.empty() && !IsLoopback(address.host) && !credentials.insecure)) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetMaxReceiveMessageSize(64 << 20);
  // A proxy from the environment cannot reach this machine's loopback.
  if (IsLoopback(address.host)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel_ = grpc::CreateCustomChannel(
      "dns:///" + address.ToString(),
      uses_tls_ ? grpc::SslCredentials({.pem_root_certs = credentials.ca_certificates})
                : grpc::InsecureChannelCredentials(),
      arguments);
}

void CoordinatorChannel::AddCallMetadata(grpc::ClientContext& context) const {
  if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
  context.AddMetadata(kProtocolKey, kProtocol);
  context.AddMetadata(kVersionKey, std::string(Version()));
}

}  // namespace ballast
