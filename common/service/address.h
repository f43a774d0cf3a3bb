#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace ballast {

struct Address {
  std::string host;  // An IPv6 host has no brackets.
  int port = 0;

  std::string ToString() const;
};

// Reads "host:port" or "[v6]:port". `flag` names the value in the error.
absl::StatusOr<Address> ParseAddress(std::string_view flag, std::string_view text);

// Whether the host is "localhost", ::1 or in 127.0.0.0/8. It resolves no name.
bool IsLoopback(const std::string& host);

// Whether a socket bound to this host listens on every interface.
bool IsWildcard(std::string_view host);

}  // namespace ballast
