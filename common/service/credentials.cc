#include "common/service/credentials.h"

#include <array>

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <openssl/x509.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "common/service/pem_reader.h"

namespace ballast {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

Digest DigestOf(std::string_view text) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

}  // namespace

void KeepOpenSslUntilTheEnd() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

std::string TokenHash(std::string_view token) {
  const Digest digest = DigestOf(token);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

std::string PresentedToken(std::string_view authorization) {
  const size_t space = authorization.find(' ');
  if (space == std::string_view::npos) return "";
  const std::string_view scheme = authorization.substr(0, space);
  const std::string_view value = absl::StripAsciiWhitespace(authorization.substr(space));
  if (absl::EqualsIgnoreCase(scheme, "Bearer")) return std::string(value);
  std::string pair;
  if (!absl::EqualsIgnoreCase(scheme, "Basic") || !absl::Base64Unescape(value, &pair)) return "";
  const size_t colon = pair.find(':');
  return colon == std::string::npos ? "" : pair.substr(colon + 1);
}

// Comparing digests, which all have one length, keeps even the token's length out of the timing.
bool HasToken(std::string_view authorization, const std::string& token) {
  const Digest presented = DigestOf(PresentedToken(authorization));
  const Digest expected = DigestOf(token);
  return CRYPTO_memcmp(presented.data(), expected.data(), expected.size()) == 0 && !token.empty();
}

absl::Status CheckCertificate(const std::string& certificate) {
  if (PemReader(certificate).NextCertificate() != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "is not a certificate. Give a PEM file that has a BEGIN CERTIFICATE line.");
}

absl::Status CheckPrivateKey(const std::string& private_key, const std::string& certificate) {
  const auto key = PemReader(private_key).NextPrivateKey();
  if (key == nullptr) {
    return absl::InvalidArgumentError(
        "is not a private key. Give a PEM file without a passphrase.");
  }
  const auto owner = PemReader(certificate).NextCertificate();
  if (owner != nullptr && X509_check_private_key(owner.get(), key.get()) == 1)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "is not the key of the first certificate in --tls-cert. Give that one.");
}

}  // namespace ballast
