#include "cli/parsing/credential_files.h"

#include <algorithm>
#include <functional>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/files/text_file.h"

namespace ballast::cli {
namespace {

constexpr int64_t kMaxCredentialFileBytes = 4 << 20;
constexpr size_t kMaxTokenBytes = 2048;

// Returns an empty string if the flag was not given. `check` may also trim the text.
absl::StatusOr<std::string> ReadCredentialFile(
    std::string_view flag, const std::string& path,
    const std::function<absl::Status(std::string&)>& check) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = formats::ReadTextFile(path, kMaxCredentialFileBytes);
  if (!text.ok()) {
    return absl::InvalidArgumentError(absl::StrFormat("--%s: %s", flag, text.status().message()));
  }
  if (const absl::Status status = check(*text); !status.ok()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--%s %s %s", flag, Quoted(path), status.message()));
  }
  return text;
}

absl::Status CheckToken(std::string& text) {
  absl::StripAsciiWhitespace(&text);
  if (!text.empty() && text.size() <= kMaxTokenBytes &&
      std::ranges::all_of(text, absl::ascii_isgraph)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "does not hold a token. Put one word of ASCII in it, such as `openssl rand -hex 32` prints.");
}

}  // namespace

absl::StatusOr<Credentials> ReadCredentials(const Invocation& invocation) {
  const auto& files = invocation.Get<v1::CredentialSettings>();
  if (files.tls_cert().empty() != files.tls_key().empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key go together. Give both.");
  }
  Credentials credentials{.insecure = files.insecure()};
  ABSL_ASSIGN_OR_RETURN(credentials.user_token,
                        ReadCredentialFile("token-file", files.token_file(), CheckToken));
  ABSL_ASSIGN_OR_RETURN(
      credentials.worker_token,
      ReadCredentialFile("worker-token-file", files.worker_token_file(), CheckToken));
  ABSL_ASSIGN_OR_RETURN(credentials.ca_certificates,
                        ReadCredentialFile("tls-ca", files.tls_ca(), CheckCertificate));
  ABSL_ASSIGN_OR_RETURN(credentials.certificate,
                        ReadCredentialFile("tls-cert", files.tls_cert(), CheckCertificate));
  const auto check_key = [&](const std::string& key) {
    return CheckPrivateKey(key, credentials.certificate);
  };
  ABSL_ASSIGN_OR_RETURN(credentials.private_key,
                        ReadCredentialFile("tls-key", files.tls_key(), check_key));
  return credentials;
}

}  // namespace ballast::cli
