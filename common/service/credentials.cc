#include "common/service/credentials.h"

#include <openssl/crypto.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

namespace ballast {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

Digest DigestOf(std::string_view text) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

std::string Presented(std::string_view authorization) {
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

template <typename Object>
std::unique_ptr<Object, void (*)(Object*)> ReadPem(const std::string& text,
                                                   Object* (*read)(BIO*, Object**, pem_password_cb*,
                                                                   void*),
                                                   void (*release)(Object*)) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  // Without a callback, an encrypted key would make OpenSSL ask on the terminal.
  pem_password_cb* const no_password = [](char*, int, int, void*) { return -1; };
  return {read(input.get(), nullptr, no_password, nullptr), release};
}

}  // namespace

// Digests have one length, so not even the token's shows.
bool Carries(std::string_view authorization, const std::string& token) {
  const Digest presented = DigestOf(Presented(authorization));
  const Digest expected = DigestOf(token);
  return CRYPTO_memcmp(presented.data(), expected.data(), expected.size()) == 0 && !token.empty();
}

absl::Status CheckCertificate(const std::string& certificate) {
  if (ReadPem(certificate, PEM_read_bio_X509, X509_free) != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "is not a certificate. Give a PEM file that has a BEGIN CERTIFICATE line.");
}

absl::Status CheckPrivateKey(const std::string& private_key, const std::string& certificate) {
  const auto key = ReadPem(private_key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (key == nullptr) {
    return absl::InvalidArgumentError(
        "is not a private key. Give a PEM file without a passphrase.");
  }
  const auto owner = ReadPem(certificate, PEM_read_bio_X509, X509_free);
  if (owner != nullptr && X509_check_private_key(owner.get(), key.get()) == 1)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "is not the key of the first certificate in --tls-cert. Give that one.");
}

}  // namespace ballast
