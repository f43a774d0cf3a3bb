#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace ballast {

// The contents of the credential files; each is empty if it was not given. Never log one.
struct Credentials {
  std::string user_token;
  std::string worker_token;
  std::string certificate;  // The coordinator's certificate chain, as PEM.
  std::string private_key;
  std::string ca_certificates;  // The certificate authorities that may vouch for a coordinator.
  bool insecure = false;        // Traffic may leave loopback without TLS and tokens.
  std::string users_file;       // A path, since the coordinator reads that file again and again.

  // Whether a coordinator asks its users for a token.
  bool checks_users() const { return !user_token.empty() || !users_file.empty(); }
};

// gRPC's threads may still be closing a TLS connection when `main` returns, and OpenSSL's clean-up
// at exit would free what they use. Call this before anything uses OpenSSL.
void KeepOpenSslUntilTheEnd();

// The SHA-256 of a token, in lower-case hexadecimal. A token is random, so it needs no salt.
std::string TokenHash(std::string_view token);

// The token in an Authorization header, as `HasToken` finds it, or "".
std::string PresentedToken(std::string_view authorization);

// Whether an Authorization header holds the token, as a bearer token or as the password of HTTP
// Basic authentication, which is how a browser sends it. The comparison takes constant time.
bool HasToken(std::string_view authorization, const std::string& token);

// These check PEM text. An error's message continues a sentence that starts with the file's name.
absl::Status CheckCertificate(const std::string& certificate);
absl::Status CheckPrivateKey(const std::string& private_key, const std::string& certificate);

}  // namespace ballast
