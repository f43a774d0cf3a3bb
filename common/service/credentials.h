#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace ballast {

// The contents of the credential files; each is empty if it was not given. Never log one.
struct Credentials {
  std::string user_token;
  std::string worker_token;
  std::string certificate;
  std::string private_key;
  std::string authority;
  bool insecure = false;
};

// Whether an Authorization header carries the token: as a bearer token, or as the password of
// Basic, which is how a browser sends it. The time taken tells nothing of the token.
bool Carries(std::string_view authorization, const std::string& token);

// These say what is wrong with PEM text, in words that follow the file's name.
absl::Status CheckCertificate(const std::string& certificate);
absl::Status CheckPrivateKey(const std::string& private_key, const std::string& certificate);

}  // namespace ballast
